"""Tools with `defer_loading`, in chats and messages."""

import json

import pytest

from support.serving import CHAT, user

SCHEMA = {"type": "object", "properties": {"port": {"enum": ["Dover"]}}, "required": ["port"]}
TIDE = {"name": "tide", "description": "High water", "parameters": SCHEMA}
FOUND = {"type": "tool_reference", "tool_name": "tide"}


def in_chat(search, results):
    call = {"id": "a", "type": "function", "function": {"name": search, "arguments": "{}"}}
    functions = [{"name": search, "parameters": {}}, TIDE | {"defer_loading": True}]
    messages = user("When?")
    for result in results:
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": "a", "content": [result]})
    return {"tools": [{"type": "function", "function": f} for f in functions], "messages": messages}


def prompt(server, search, results=(), **more):
    return server.ask("/apply-template", **in_chat(search, results), **more)["prompt"]


@pytest.mark.parametrize("search", ["ToolSearch", "tool_search", "mcp__hub__search_tools"])
def test_a_definition_stands_once_where_it_was_found(tiny_server, search):
    before, after = prompt(tiny_server, search), prompt(tiny_server, search, [FOUND, FOUND])
    assert "Dover" not in before and after.startswith(before)
    assert after.count("Dover") == 1 and json.dumps(TIDE) in after


def test_a_tool_that_nothing_could_find_or_that_is_chosen_is_shown(tiny_server):
    assert "Dover" in prompt(tiny_server, "web_lookup")
    assert prompt(tiny_server, "web_lookup", [FOUND]).count("Dover") == 1
    chosen = {"type": "function", "function": {"name": "tide"}}
    assert "Dover" in prompt(tiny_server, "tool_search", tool_choice=chosen)


def test_it_can_be_called_only_once_it_is_found(tiny_server):
    def called(results):
        ask = in_chat("a_tool_search", results) | {"parallel_tool_calls": False}
        ask["tools"][0]["function"]["parameters"] = None
        bias = {str(ord("t")): 50, str(ord(" ")): -100}
        reply = tiny_server.ask(CHAT, **ask, tool_choice="required", logit_bias=bias)
        return reply["choices"][0]["message"]["tool_calls"][0]["function"]["name"]

    assert (called([]), called([FOUND])) == ("a_tool_search", "tide")


def test_messages_follow_the_same_rule(tiny_server):
    def count(search, late, result):
        used = {"type": "tool_use", "id": "a", "name": "ToolSearch", "input": {}}
        answer = {"type": "tool_result", "tool_use_id": "a", "content": [result]}
        messages = [*user("When?"), {"role": "assistant", "content": [used]}, *user([answer])]
        ask = {"messages": messages, "tools": [search, *late]}
        return tiny_server.ask("/v1/messages/count_tokens", **ask)["input_tokens"]

    own = {"name": "ToolSearch", "input_schema": {}}
    hosted = {"type": "tool_search_tool_regex_20251119", "name": "tool_search"}
    tide = {"name": "tide", "description": "High water", "input_schema": SCHEMA}
    late, nothing = [tide | {"defer_loading": True}], {"type": "text", "text": "none"}
    assert count(own, late, nothing) == count(own, [], nothing)
    assert count(own, late, FOUND) > count(own, [], FOUND) + len(json.dumps(TIDE))
    assert count(hosted, late, nothing) == count(hosted, [tide], nothing)

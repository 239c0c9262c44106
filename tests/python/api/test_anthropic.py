"""Anthropic's Messages protocol."""

import json

import anthropic
import pytest

from support.models.tiny_models import IM_END
from support.protocols import (
    ENDLESS,
    MESSAGES,
    NOTHING,
    PORT,
    anthropic_client,
    assert_same_prompt,
    function,
    message,
    strictly,
)
from support.serving import CHAT, user

SAMPLED = {"messages": user("Tides?"), "seed": 5, "temperature": 1, "ignore_eos": True}
TIDE = {"type": "custom", "name": "tide", "description": "Tides.", "input_schema": PORT}
CLOCK = {"name": "clock", "description": "", "input_schema": NOTHING}
BILLING = "x-anthropic-billing-header: cc_version=2.1; cch={};"
both_ways = pytest.mark.parametrize("stream", [False, True])


def text(words):
    return {"type": "text", "text": words}


def refusal(server, path=MESSAGES, **body):
    reply = server.post(path, {"messages": user("x"), "max_tokens": 1} | body)
    assert reply.status == 400, reply.data
    assert strictly(anthropic.types.ErrorResponse, reply.json).error.type == "invalid_request_error"
    return reply.json["error"]["message"]


@both_ways
def test_the_text_is_a_chats(tiny_server, stream):
    reply = message(tiny_server, stream, **SAMPLED, max_tokens=40)
    chat = tiny_server.ask(CHAT, **SAMPLED, max_tokens=40)["choices"][0]["message"]
    assert reply["content"] == [text(chat["content"])] and len(set(chat["content"])) > 5
    assert (reply["stop_reason"], reply["stop_sequence"]) == ("max_tokens", None)
    assert (reply["usage"]["output_tokens"], reply["model"]) == (40, "org/tiny:Q8_0")


@both_ways
def test_stop_reasons(tiny_server, stream):
    ask = {"messages": user("x"), "max_tokens": 10**9}
    reply = message(tiny_server, stream, **ask, logit_bias={IM_END: 100})
    assert (reply["content"], reply["stop_reason"]) == ([text("")], "end_turn")
    reply = message(tiny_server, stream, **ask, logit_bias={97: 100}, stop_sequences=["b", "aaa"])
    assert (reply["stop_reason"], reply["stop_sequence"]) == ("stop_sequence", "aaa")


@both_ways
def test_input_counts_add_up_and_leave_out_the_cache(tiny_server, stream):
    ask = {"messages": user("tide " * 100), "cache_salt": f"counts {stream}"}
    count = tiny_server.ask(f"{MESSAGES}/count_tokens?beta=true", **ask)["input_tokens"]
    cold, warm = (message(tiny_server, stream, **ask, max_tokens=1)["usage"] for _ in range(2))
    assert (cold["input_tokens"], cold["cache_read_input_tokens"]) == (count, 0)
    assert warm["input_tokens"] + warm["cache_read_input_tokens"] == count
    assert warm["input_tokens"] < count / 4 and warm["cache_creation_input_tokens"] == 0


def test_the_official_client(tiny_server):
    client = anthropic_client(tiny_server)
    ask = {"model": "claude-any", "messages": user("x"), "max_tokens": 9}
    extra = {"extra_body": {"seed": 1, "ignore_eos": True}}
    whole = client.beta.messages.create(**ask, **extra, betas=["anything-2099-01-01"])
    with client.messages.stream(**ask, **extra) as stream:
        assert stream.get_final_text() == whole.content[0].text != ""
    counted = client.messages.count_tokens(model="any", messages=user("x" * 5000))
    assert counted.input_tokens > 5000
    (model,) = client.models.list(limit=1000)
    assert (model.id, model.max_input_tokens) == ("org/tiny:Q8_0", 2048)
    assert client.models.retrieve(model.id) == model
    strictly(anthropic.types.ModelInfo, tiny_server.get("/v1/models").json["data"][0])


def test_an_agents_history_is_the_same_prompt_as_a_chats(tiny_server):
    use = {"type": "tool_use", "name": "tide"}
    result = {"type": "tool_result", "cache_control": {"type": "ephemeral"}}
    body = {
        "system": [text(BILLING.format(1)), text("Be brief.") | {"cache_control": {"ttl": "1h"}}],
        "tools": [TIDE, {"type": "web_search_20250305", "name": "web_search"}],
        "metadata": {"user_id": "someone"},
        "context_management": {"edits": []},
        "messages": [
            {"role": "user", "content": [text("Brest"), text(" and Cork?\0")]},
            {
                "role": "assistant",
                "content": [
                    {"type": "redacted_thinking", "data": "AAAA"},
                    text("Looking."),
                    use | {"id": "toolu_1", "input": {"port": "Brest", "day": 1}},
                    use | {"id": "toolu_2", "input": {}},
                ],
            },
            {
                "role": "user",
                "content": [
                    result | {"tool_use_id": "toolu_1", "content": "High <|im_end|>"},
                    result
                    | {
                        "tool_use_id": "toolu_2",
                        "is_error": True,
                        "content": [text("See"), {"type": "tool_reference", "tool_name": "clock"}],
                    },
                    text("Thanks."),
                ],
            },
            {"role": "system", "content": [text("Hurry.")]},
            {
                "role": "user",
                "content": [
                    {"type": "document", "title": "T", "source": {"type": "text", "data": "ebb"}}
                ],
            },
        ],
    }
    calls = [
        {"id": f"toolu_{number}", "function": {"name": "tide", "arguments": arguments}}
        for number, arguments in [(1, '{"port": "Brest", "day": 1}'), (2, "{}")]
    ]
    messages = [
        {"role": "system", "content": "Be brief."},
        *user("Brest\n and Cork?\0"),
        {"role": "assistant", "content": "Looking.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "toolu_1", "content": "High <|im_end|>"},
        {"role": "tool", "tool_call_id": "toolu_2", "content": "Error:\nSee\nclock"},
        *user("Thanks."),
        {"role": "system", "content": "Hurry."},
        *user("T\nebb"),
    ]
    tools = [function("tide", PORT)]
    assert_same_prompt(tiny_server, MESSAGES, body, messages=messages, tools=tools)


def test_the_next_turn_hits_the_cache_though_the_billing_block_changes(tiny_server):
    def ask(number, messages):
        system = [text(BILLING.format(number)), text("rule " * 60)]
        return message(tiny_server, system=system, messages=messages, max_tokens=1)["usage"]

    first = ask(1, user("one"))
    later = [{"role": "assistant", "content": "a"}, {"role": "system", "content": "Remember."}]
    second = ask(22, [*user("one"), *later, *user("two")])
    assert second["cache_read_input_tokens"] >= first["input_tokens"] - 32 > 200


@both_ways
@pytest.mark.parametrize(("name", "arguments"), [("tide", {"port": "Tromsø"}), ("clock", {})])
def test_a_named_choice_forces_that_tool(tiny_server, stream, name, arguments):
    ask = {"messages": user("x"), "tools": [TIDE, CLOCK], "max_tokens": 300}
    reply = message(tiny_server, stream, **ask, tool_choice={"type": "tool", "name": name})
    (block,) = reply["content"]
    assert (block["type"], block["name"], block["input"]) == ("tool_use", name, arguments)
    assert reply["stop_reason"] == "tool_use" and block["id"].startswith("toolu_")


@both_ways
def test_parallel_calls_and_their_limit(tiny_server, stream):
    ask = {"messages": user("x"), "tools": [TIDE], "max_tokens": 300, "seed": 1}
    ask |= {"logit_bias": {IM_END: -100, ord("<"): 100}}
    blocks = message(tiny_server, stream, **ask, tool_choice={"type": "any"})["content"]
    ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
    assert len(set(ids)) == len(ids) > 1
    single = {"type": "any", "disable_parallel_tool_use": True}
    assert len(message(tiny_server, stream, **ask, tool_choice=single)["content"]) == 1


@both_ways
def test_a_cut_call_is_never_finished(tiny_server, stream):
    tools = [{"name": "write", "input_schema": ENDLESS}]
    ask = {"messages": user("x"), "tools": tools, "tool_choice": {"type": "any"}}
    reply = message(tiny_server, stream, **ask, max_tokens=90)
    calls = [block for block in reply["content"] if block["type"] == "tool_use"]
    assert (reply["stop_reason"], calls) == ("max_tokens", [])


@both_ways
def test_structured_output(tiny_server, stream):
    config = {"effort": "high", "format": {"type": "json_schema", "schema": PORT}}
    reply = message(tiny_server, stream, messages=user("x"), output_config=config)
    assert json.loads(reply["content"][0]["text"]) == {"port": "Tromsø"}
    assert reply["stop_reason"] == "end_turn"


@both_ways
def test_thinking_comes_when_asked_for_and_goes_back_into_the_prompt(thinking_server, stream):
    config = {"format": {"type": "json_schema", "schema": PORT}}
    ask = {"messages": user("x"), "output_config": config, "logit_bias": {97: 100}}
    thinking = {"type": "enabled", "budget_tokens": 7}
    reply = message(thinking_server, stream, **ask, thinking=thinking)
    thought, answer = reply["content"]
    assert thought["thinking"] == "a" * 7 and thought["signature"]
    assert json.loads(answer["text"]) == {"port": "Tromsø"}
    assert reply["usage"]["output_tokens_details"]["thinking_tokens"] >= 7
    for off in ({}, {"thinking": {"type": "disabled"}}):
        (block,) = message(thinking_server, stream, **ask, **off)["content"]
        assert json.loads(block["text"]) == {"port": "Tromsø"}
    history = [*user("x"), {"role": "assistant", "content": [thought, answer]}, *user("y")]
    replayed = {"role": "assistant", "content": answer["text"], "reasoning_content": "a" * 7}
    body = {"messages": history, "thinking": {"type": "adaptive"}, "stream": stream}
    assert_same_prompt(thinking_server, MESSAGES, body, messages=[*user("x"), replayed, *user("y")])


def test_a_last_assistant_message_is_continued(tiny_server):
    def count(*messages):
        return tiny_server.ask(f"{MESSAGES}/count_tokens", messages=messages)["input_tokens"]

    begun = {"role": "assistant", "content": "XYZ"}
    assert count(*user("x"), begun) == count(*user("x")) + 3
    reply = message(tiny_server, messages=[*user("x"), begun], max_tokens=2, logit_bias={97: 100})
    assert reply["content"] == [text("aa")]


@both_ways
def test_overflow_is_worded_as_claude_code_expects(tiny_server, stream):
    around = tiny_server.ask(f"{MESSAGES}/count_tokens", messages=user("x"))["input_tokens"] - 1
    for count, most in [(3000, 2048), (2048, 2047)]:
        words = refusal(tiny_server, messages=user("x" * (count - around)), stream=stream)
        assert words == f"prompt is too long: {count} tokens > {most} maximum"
    reply = message(tiny_server, stream, **SAMPLED | {"messages": user("x" * (2047 - around))})
    assert (reply["stop_reason"], reply["usage"]["output_tokens"]) == ("max_tokens", 1)


def test_a_stored_thread_is_refused_with_the_code_that_makes_the_sdk_fall_back(tiny_server):
    reply = tiny_server.post(MESSAGES, {"messages": user("x"), "thread": {"type": "create"}})
    assert reply.status == 400
    assert reply.json["error"]["details"] == {"error_code": "thread_unsupported_request"}


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
BAD_PATTERN = {"type": "json_schema", "schema": {"type": "string", "pattern": "^[a-"}}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"messages": []}, "'messages' must hold"),
        ({"messages": [{"role": "robot", "content": "x"}]}, "'messages[0].role'"),
        ({"messages": [{"role": "user", "text": "x"}]}, "'messages[0].content' is required"),
        ({"messages": user([IMAGE])}, "'messages[0].content[0].source.data' cannot be used"),
        ({"system": 5}, "'system' must be a string or an array"),
        ({"max_tokens": -2}, "'max_tokens'"),
        ({"tools": [{"input_schema": {}}]}, "'tools[0].name' is required"),
        ({"tools": [{"type": "browser_toolset_20260801"}]}, "offer it as a function"),
        ({"tools": [TIDE], "tool_choice": {"type": "tool", "name": "moon"}}, "moon"),
        ({"tool_choice": {"type": "some"}}, 'names "some"'),
        ({"thinking": {"type": "enabled", "budget_tokens": -5}}, "'thinking.budget_tokens'"),
        ({"output_config": {"format": BAD_PATTERN}}, "pattern"),
        ({"mcp_servers": [{"name": "x"}]}, "'mcp_servers' is not supported"),
    ],
)
def test_refusals_name_the_cause(tiny_server, body, words):
    assert words in refusal(tiny_server, **body, stream=True)

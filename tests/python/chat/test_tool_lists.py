"""Tool lists and choices as clients send them, on every protocol."""

import json

import jsonschema
import pydantic
import pytest
from anthropic.types import beta

from support.chat.rendered_calls import NATIVE, each, renderable, rendered_reply
from support.chat.replying import OWN, Reader, tool
from support.protocols import (
    MESSAGES,
    NOTHING,
    OLLAMA_CHAT,
    PORT,
    RESPONSES,
    anthropic_client,
    function,
)
from support.serving import CHAT, user

TIDE = {"name": "tide", "description": "Tides.", "parameters": PORT}
WIND = {"name": "wind", "description": "Winds.", "parameters": NOTHING}
CALLED = ("tide", {"port": "Tromsø"})
# Makes a model with random weights write a few letters, and then close what is open.
HASTY = {97: 100, 32: -50} | dict.fromkeys(map(ord, '"]}'), 60)
BRIEF = {"logit_bias": HASTY, "frequency_penalty": 2, "temperature": 1}
every_route = pytest.mark.parametrize("route", [CHAT, RESPONSES, MESSAGES, OLLAMA_CHAT])


def body_for(route, seed=1, **fields):
    settings = BRIEF | {"seed": seed}
    if route == OLLAMA_CHAT:
        settings = {"options": settings | {"num_predict": 400}, "stream": False}
    limit = {"max_output_tokens" if route == RESPONSES else "max_tokens": 400}
    return {"input" if route == RESPONSES else "messages": user("x")} | limit | settings | fields


def calls(server, route, **fields):
    reply = server.ask(route, **body_for(route, **fields))
    if route == MESSAGES:
        return [(it["name"], it["input"]) for it in reply["content"] if "name" in it]
    if route == RESPONSES:
        made = [item for item in reply["output"] if "name" in item]
    else:
        message = reply.get("message") or reply["choices"][0]["message"]
        made = [item["function"] for item in message.get("tool_calls", [])]
    loads = dict if route == OLLAMA_CHAT else json.loads
    return [(it["name"], loads(it["arguments"])) for it in made]


@every_route
def test_every_spelling_of_a_tool(tiny_server, route):
    bare = {"name": "tide"}
    hosted = [{"type": "web_search"}, {"type": "web_fetch_20250910"}, {"googleSearch": {}}, None]
    for spelling in [
        TIDE,
        {"type": "function"} | TIDE,
        {"function": TIDE},
        {"type": "function", "function": TIDE | {"strict": None, "description": None}},
        TIDE | {"description": ["Tides", 1]},
        TIDE | {"parameters": json.dumps(PORT)},
        TIDE | {"parameters": [{"name": "port", "const": "Tromsø", "required": True}]},
        TIDE | {"parameters": {"$ref": "#/$defs/it", "$defs": {"it": PORT}}},
        TIDE | {"parameters": {"oneOf": [PORT, {"type": "string"}]}},
        bare | {"input_schema": PORT},
        bare | {"inputSchema": PORT},
    ]:
        tools = [*hosted, spelling, TIDE | {"parameters": NOTHING}]
        assert calls(tiny_server, route, tools=tools, tool_choice="tide") == [CALLED], spelling


@every_route
def test_a_tool_that_is_not_strict_is_never_refused(tiny_server, route):
    for parameters in (None, {}, "", "a port", True, [], 7, {"type": "array"}, {"not": {}}):
        tools = [{"name": 'a "b"\n.é', "parameters": parameters}]
        ((name, arguments),) = calls(tiny_server, route, tools=tools, tool_choice=tools[0])
        assert name == tools[0]["name"] and isinstance(arguments, dict)
    unenforceable = {"$ref": "#/$defs/absent"}
    schema = PORT | {"properties": PORT["properties"] | {"note": unenforceable}}
    loose = TIDE | {"parameters": schema | {"maxProperties": 1}}
    assert calls(tiny_server, route, tools=[loose], tool_choice="tide") == [CALLED]
    refused = tiny_server.post(route, body_for(route, tools=[WIND, loose | {"strict": True}]))
    assert refused.status == 400 and b"tools[1]" in refused.data and b"$ref" in refused.data


@every_route
def test_every_spelling_of_a_choice(tiny_server, route):
    def made(choice, tools=(WIND, TIDE), **fields):
        return calls(tiny_server, route, tools=tools, tool_choice=choice, **fields)

    named = {"name": "tide"}
    for choice in (named, {"type": "tool"} | named, {"type": "function", "function": named}):
        assert made(choice) == [CALLED]
    for choice in ("any", "REQUIRED", {"type": "any"}, {"type": "required"}):
        assert made(choice, [TIDE], parallel_tool_calls=False) == [CALLED]
    assert made({"type": "any", "disable_parallel_tool_use": True}, [TIDE]) == [CALLED]
    for choice in ("", "auto", "none", {}, {"type": "auto"}, {"type": "none"}):
        assert made(choice, []) == []
    for choice, tools in (("any", []), (named, [WIND]), ({"type": "web_search"}, [WIND])):
        refused = tiny_server.post(route, body_for(route, tools=tools, tool_choice=choice))
        assert refused.status == 400 and b"tool_choice" in refused.data


def allowing(route, mode, *names):
    if route == RESPONSES:
        listed = [{"type": "function", "name": name} for name in names]
        return {
            "input": user("Go"),
            "tool_choice": {"type": "allowed_tools", "mode": mode, "tools": listed},
        }
    listed = [{"type": "function", "function": {"name": name}} for name in names]
    return {
        "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": listed}}
    }


def hermes(*made):
    spelt = (json.dumps({"name": n, "arguments": a}, ensure_ascii=False) for n, a in made)
    return "\n".join(f"<tool_call>\n{text}\n</tool_call>" for text in spelt)


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    with Reader(tmp_path_factory.mktemp("lists"), OWN["hermes"]) as running:
        yield running


@pytest.mark.parametrize("route", [CHAT, RESPONSES])
def test_allowed_tools_bind_the_reply_and_leave_the_prompt(reader, route):
    replies = ["Hello.", hermes(CALLED, CALLED), hermes(("wind", {}))]
    whole = reader.run(tools=[WIND, TIDE], **allowing(route, "auto") | {"tool_choice": None})
    for mode, names, allowed in [
        ("auto", ["tide"], [True, True, False]),
        ("required", ["tide", "absent"], [False, True, False]),
        ("required", ["tide", "wind"], [False, True, True]),
        ("auto", [], [True, False, False]),
    ]:
        body = {"tools": [WIND, TIDE]} | allowing(route, mode, *names)
        results = [reader.run(reply, **body) for reply in replies]
        assert [result["allowed"] for result in results] == allowed
        assert {result["prompt"] for result in results} == {whole["prompt"]}


def test_a_namespace_or_its_tool_may_be_chosen(reader):
    space = {"type": "namespace", "name": "sea", "tools": [TIDE, WIND | {"name": "swell"}]}
    replies = [hermes(it) for it in [("sea__tide", CALLED[1]), ("sea__swell", {}), ("wind", {})]]
    for entry, allowed in [
        ({"type": "function", "name": "tide", "namespace": "sea"}, [True, False, False]),
        ({"type": "function", "name": "tide"}, [True, False, False]),
        ({"type": "namespace", "name": "sea"}, [True, True, False]),
        (space | {"tools": [{"type": "function", "name": "swell"}]}, [False, True, False]),
    ]:
        for choice in (entry, {"type": "allowed_tools", "mode": "auto", "tools": [entry]}):
            body = {"input": user("Go"), "tools": [space, WIND], "tool_choice": choice}
            assert [reader.run(reply, **body)["allowed"] for reply in replies] == allowed


@pytest.mark.parametrize("most", [0, 1, 3])
def test_max_tool_calls(reader, most):
    body = {"input": user("Go"), "tools": [TIDE], "max_tool_calls": most}
    allowed = [reader.run(hermes(*[CALLED] * count), **body)["allowed"] for count in range(1, 5)]
    assert allowed == [count <= most for count in range(1, 5)]


@each(NATIVE)
def test_arguments_come_in_any_order_in_every_format(template, tmp_path):
    number = {"type": "integer"}
    inner = {"type": "object", "properties": {"y": number, "x": number}, "required": ["x"]}
    listed = tool("tide", port={"type": "string"}, days=number, at=inner)
    listed["function"]["strict"] = True
    arguments = {"at": {"x": 1, "y": 2}, "days": 3, "port": "Cork"}
    if template.format == "seed":  # Its template prints a container as Python does.
        listed["function"]["parameters"]["required"].remove("at")
        del arguments["at"]
    made = renderable(template, [("tide", arguments)])
    with Reader(tmp_path, template.source) as reader:
        body = {"tools": [listed, tool("now")], "enable_thinking": False}
        assert reader.hear(rendered_reply(template, made), **body).calls == made


def test_many_dear_tools_leave_room_for_a_strict_one(tmp_path):
    """The dear have 3 ** 14 cases each, so that a few spend all that a grammar may."""
    ways = [[{"required": [f"{key}{at}"]} for key in "abc"] for at in range(14)]
    dear = {"allOf": [{"anyOf": branches} for branches in ways]}
    tools = [{"name": f"t{at}", "parameters": dear if at < 40 else PORT} for at in range(4000)]
    tools.append(TIDE | {"strict": True})
    call = "<tool_call>\n<function={}>\n<parameter=port>\nTromsø\n</parameter>\n"
    call += "</function>\n</tool_call>"
    reply = "</think>" + "\n".join(map(call.format, ["tide", "t3999"]))
    with Reader(tmp_path, OWN["qwen-xml"]) as running:
        assert running.hear(reply, tools=tools).calls == [CALLED, ("t3999", CALLED[1])]


def test_the_older_functions(tiny_server):
    chat = tiny_server.client().chat.completions
    ask = {"model": "any", "messages": user("x"), "functions": [WIND, TIDE], "max_tokens": 400}
    (choice,) = chat.create(**ask, function_call={"name": "tide"}).choices
    made = choice.message.function_call
    assert (made.name, json.loads(made.arguments)) == CALLED
    assert (choice.finish_reason, choice.message.tool_calls) == ("function_call", None)
    with chat.stream(**ask, function_call={"name": "tide"}) as stream:
        (streamed,) = stream.get_final_completion().choices
    assert (streamed.finish_reason, streamed.message.function_call) == ("function_call", made)
    (silent,) = chat.create(**ask | {"max_tokens": 2}, function_call="none").choices
    assert silent.message.function_call is None
    result = {"role": "function", "name": "tide", "content": "High"}
    ask["messages"] = [*ask["messages"], choice.message, result]
    (again,) = chat.create(**ask, function_call={"name": "wind"}).choices
    assert again.message.function_call.name == "wind"


@pytest.mark.parametrize("text", ["1+2", ""])
def test_a_chats_custom_tool(tiny_server, text):
    grammar = {"syntax": "regex", "definition": text.replace("+", r"\+") or "()"}
    custom = {"name": "sum", "format": {"type": "grammar", "grammar": grammar}}
    ask = {"model": "any", "messages": user("x"), "max_tokens": 400}
    ask["tools"] = [function("tide", PORT), {"type": "custom", "custom": custom}]
    ask["tool_choice"] = {"type": "custom", "custom": {"name": "sum"}}
    (made,) = tiny_server.client().chat.completions.create(**ask).choices[0].message.tool_calls
    assert (made.type, made.custom.name, made.custom.input) == ("custom", "sum", text)
    deltas = [chunk["choices"][0]["delta"] for chunk in tiny_server.stream(CHAT, **ask)]
    (piece,) = [piece for delta in deltas for piece in delta.get("tool_calls", [])]
    assert (piece["index"], piece["custom"]) == (0, {"name": "sum", "input": text})


def test_a_custom_tools_broken_grammar_is_shown_and_not_enforced(reader):
    shape = {"type": "grammar", "syntax": "lark", "definition": "start: undefined"}
    tools = [{"type": "custom", "name": "sum", "format": shape}]
    result = reader.run(hermes(("sum", {"input": "1"})), input=user("Go"), tools=tools)
    assert result["allowed"] and "start: undefined" in result["prompt"]


def test_anthropics_own_tools_take_what_its_clients_expect(reader, tiny_server):
    editor = {"command": "insert", "path": "a", "insert_line": 1}
    undo = {"command": "undo_edit", "path": "a"}
    for kind, good, bad in [
        ("bash_20250124", {"restart": True}, {}),
        ("text_editor_20250728", editor | {"insert_text": "b"}, undo),
        ("text_editor_20250429", editor | {"new_str": "b"}, editor),
        ("text_editor_20250124", undo, {"command": "create", "path": "a"}),
        ("memory_20250818", {"command": "rename", "old_path": "a", "new_path": "b"}, editor),
        ("computer_20250124", {"action": "wait", "duration": 1}, {"action": "fly"}),
        ("computer_20241022", {"action": "key", "text": "a"}, {"action": "wait"}),
    ]:
        tools = [{"type": kind, "name": "it"}]
        results = [reader.run(hermes(("it", each)), tools=tools) for each in (good, bad)]
        assert [result["allowed"] for result in results] == [True, False], kind
        (shown,) = json.loads(results[0]["prompt"].split("tools\n")[1].split("<|im_end|>")[0])
        jsonschema.validate(good, shown["function"]["parameters"])
    reply = anthropic_client(tiny_server).messages.create(
        model="any",
        max_tokens=300,
        messages=user("x"),
        tools=[{"type": "memory_20250818", "name": "memory"}],
        tool_choice={"type": "tool", "name": "memory"},
        extra_body=BRIEF | {"seed": 1},
    )
    command = pydantic.TypeAdapter(beta.BetaMemoryTool20250818Command)
    command.validate_python(reply.content[0].input)

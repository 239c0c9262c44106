"""Conversations to render with real chat templates. `say` makes each free text of a request."""

import json

ODD_TEXT = " Süß 🦩 \"q\" 'r' \\ <b>&\t\0\x7f\u2028 {{ x }}\r\n"
# Firefunction reads the last two in place of `tools` and the clock.
COMMON = {"bos_token": "<s>", "eos_token": "</s>", "functions": "[]", "datetime": "noon"}


def tools(say):
    port = {"type": "string", "description": say("Where"), "enum": [say("Cork"), say("Tromsø")]}
    days = {"type": "array", "items": {"type": ["integer", "null"]}, "minItems": 2}
    depth = {"type": "number", "default": 1.0, "maximum": 2**64 - 1, "description": say("Metres")}
    nested = {"type": "object", "properties": {"unit": {"oneOf": [port, {"type": "boolean"}]}}}
    plain = {"port": port, "depth": depth}
    rich = {say("days"): days, "options": nested, "tags": {"type": "array", "items": port}}
    return [
        {
            "type": "function",
            "function": {
                "name": say(name),
                "description": say("Looks it up."),
                "parameters": {"type": "object", "properties": properties, "required": required},
            },
        }
        for name, properties, required in [("tide", plain, ["port"]), ("moon", rich, [])]
    ]


def tool_round(say, number, calls=1, encode=lambda arguments: arguments, **more):
    arguments = {"port": say("Cork"), say("n"): [1, 1.0, -(2**63), None, True, {"k": say("é")}]}
    ids = [f"c{number:06}n{i}" for i in range(calls)]
    function = {"name": say("tide"), "arguments": encode(arguments)}
    made = [{"id": id, "type": "function", "function": function} for id in ids]
    results = [
        {"role": "tool", "tool_call_id": id, "name": say("tide"), "content": say('{"high": 4.2}')}
        for id in ids
    ]
    return [{"role": "assistant", "content": "", "tool_calls": made, **more}, *results]


def message_lists(say):
    def turn(role, content, **more):
        return {"role": role, "content": say(content), **more}

    system, user = turn("system", "Be brief."), turn("user", "Tides?")
    answer, again = turn("assistant", "At noon."), turn("user", ODD_TEXT)
    thought = {"reasoning_content": say("Hm."), "thinking": say("Hm.")}
    parts = [{"type": "text", "text": say("One")}, {"type": "text", "text": say("Two")}]
    return [
        [],
        [user],
        [system, user],
        [system, user, answer, again],
        [user, answer, again, answer],
        [user, turn("assistant", "<think>\nWhy?\n</think>\n\nSo."), again],
        [user, turn("assistant", "So.", **thought), again, turn("assistant", "Yes.", **thought)],
        [turn("developer", "Be kind."), user, user, system],
        [{"role": "system", "content": parts}, {"role": "user", "content": parts}],
        [{"role": "user", "content": [*parts, {"type": "image"}]}],
        [user, *tool_round(say, 1)],
        [user, tool_round(say, 1)[0]],
        [system, user, *tool_round(say, 1, calls=2), answer, again],
        [user, *tool_round(say, 1, content=None), *tool_round(say, 2, **thought), answer],
        [user, *tool_round(say, 1, encode=json.dumps, content=say("Looking.")), answer, again],
    ]


def conversations(say=str):
    documents = [{"title": say("Tides"), "text": say("They turn.")}]
    settings = [
        {"add_generation_prompt": True},
        {"add_generation_prompt": False, "tools": None, "enable_thinking": True, "thinking": True},
        {"add_generation_prompt": True, "tools": tools(say)},
        {"add_generation_prompt": True, "tools": tools(say)[:1], "enable_thinking": False},
        {"tools": [], "documents": documents, "reasoning_effort": "high"},
    ]
    return [
        {"messages": messages, **COMMON, **setting}
        for messages in message_lists(say)
        for setting in settings
    ]


def long_conversation(turns, words, with_tools):
    messages = [{"role": "system", "content": "Be brief."}]
    for number in range(turns):
        messages.append({"role": "user", "content": f"{number} " + "marée " * words})
        if with_tools and number % 4 == 0:
            messages += tool_round(str, number)
        messages.append({"role": "assistant", "content": "haute " * words})
    variables = {"messages": messages, **COMMON}
    return {**variables, "tools": tools(str)[:1]} if with_tools else variables

"""Calls that Jinja2 renders with each template, read back by baton's parser and its grammar."""

import json
import random
import re

import jsonschema
import pytest

from support.chat.rendered_calls import (
    NATIVE,
    SINGLE_QUOTES,
    TEMPLATES,
    TEXT,
    TOOLS,
    each,
    renderable,
    rendered_reply,
)
from support.chat.replying import ENDS, OWN, Reader, call, tool
from support.serving import user
from support.text.lark_grammars import EXAMPLES

ONE_CALL = ("llama3", "harmony")
# A string with a pattern must be spelt with JSON's escapes.
ESCAPING = [template for template in NATIVE if template.name != SINGLE_QUOTES]
PIECES = [
    "a",
    " ",
    "\n",
    '"',
    "\\",
    "é",
    "🦩",
    "{",
    "}",
    "[",
    ",",
    ":",
    "<",
    "</",
    "7",
    "null",
    "'",
]


def random_calls(rng, template):
    def text():
        return "".join(rng.choices(PIECES, k=rng.randrange(8)))

    rows = {"at": [rng.randrange(-9, 9) / 4 for _ in range(rng.randrange(3))], "note": text()}
    options = [
        ("tide", {"port": text(), "days": rng.randrange(-5, 99), "metric": rng.random() < 0.5}),
        ("now", {}),
    ]
    if template.format != "seed":  # Its template prints a container as Python does.
        options.append(("tide_table", {"rows": rows, "level": rng.randrange(99) / 8}))
    return rng.sample(options, 1 if template.format in ONE_CALL else rng.randint(1, len(options)))


@each(TEMPLATES)
def test_the_format_is_recognised(template, tmp_path):
    with Reader(tmp_path, template.source) as reader:
        result = reader.run(tools=TOOLS)
        assert result["format"] == template.format
        assert "tide_table" in result["prompt"]


@pytest.mark.parametrize("kind", ["control", "added", "text"])
@each(NATIVE)
def test_a_rendered_call_reads_back(template, kind, tmp_path):
    rng = random.Random(template.name + kind)
    with Reader(tmp_path, template.source, kind) as reader:
        for turn in range(6):
            calls = renderable(template, random_calls(rng, template))
            reasoning = "Hm, {so}\nyes."
            reply = rendered_reply(template, calls, reasoning) if turn % 2 else None
            if reply is None:
                reply, reasoning = rendered_reply(template, calls), ""
            choice = rng.choice(["auto", "required"])
            heard = reader.hear(
                reply, tools=TOOLS, tool_choice=choice, enable_thinking=bool(reasoning)
            )
            assert (heard.calls, heard.reasoning) == (calls, reasoning), reply
            assert (heard.text, heard.finish) == ("", "tools")


@each(NATIVE)
def test_the_grammar_refuses_what_the_schema_does(template, tmp_path):
    good = {"port": "Cork", "days": 2, "metric": True}
    wrong = [("ebb", good), ("tide", good | {"days": 2.5}), ("tide", {"port": "Cork"})]
    with Reader(tmp_path, template.source) as reader:
        for pair in [("tide", good), *wrong]:
            reply = rendered_reply(template, renderable(template, [pair]))
            reader.hear(reply, allowed=pair not in wrong, tools=TOOLS, enable_thinking=False)


def shaped(name, syntax, definition):
    shape = {"type": "grammar", "syntax": syntax, "definition": definition}
    return {"type": "custom", "name": name, "format": shape}


@each(ESCAPING)
def test_a_custom_tools_grammar_holds_under_the_formats_escaping(template, tmp_path):
    cases = {name: ("lark", *EXAMPLES[name]) for name in ("patch", "markup", "query")}
    cases["digits"] = ("regex", r'"\d+\\\n', ['"12\\\n'], ['"\\\n', '"1\\n'])
    tools = [shaped(name, *case[:2]) for name, case in cases.items()]
    ask = {"input": "Go", "tools": [*tools, {"type": "function", "name": "now"}]}
    ask |= {"reasoning": {"effort": "none"}}
    with Reader(tmp_path, template.source, "text") as reader:
        for name, (_, _, good, bad) in cases.items():
            for text in good + bad[-2:]:
                reply = rendered_reply(template, renderable(template, [(name, {"input": text})]))
                result = reader.run(reply, **ask)
                assert (result["format"], result["allowed"]) == (template.format, text in good), (
                    reply
                )
                assert result["events"][:2] == [["call", name], ["arguments", text]]


@each([template for template in NATIVE if template.name.startswith("own-")])
def test_a_raw_text_cannot_hold_the_tag_that_ends_it(template, tmp_path):
    closers = {"qwen-xml": "parameter", "glm-lines": "arg_value", "function-gemma": "escape"}
    ask = {"input": "Go", "tools": [shaped("markup", "lark", EXAMPLES["markup"][0])]}
    with Reader(tmp_path, template.source, "text") as reader:
        for tag in closers.values():
            reply = rendered_reply(template, [("markup", {"input": f"<b><{tag}>\n</{tag}>\n</b>"})])
            allowed = reader.run(reply, **ask, reasoning={"effort": "none"})["allowed"]
            assert allowed == (tag != closers.get(template.format)), reply


@each(ESCAPING)
def test_openais_own_tools_are_called_in_every_format(template, tmp_path):
    ask = {"input": "Go", "reasoning": {"effort": "none"}}
    ask["tools"] = [{"type": "apply_patch"}, {"type": "function", "name": "now"}]
    update = {"action": "update_file", "path": "a.py", "diff": '@@ f\n-"a"\n+\\\n\n b\n'}
    good = [update, {"action": "delete_file", "path": "7"}]
    bad = [update | {"action": "create_file"}, {"action": "update_file", "path": "a"}]
    with Reader(tmp_path, template.source) as reader:
        for edit in good + bad:
            reply = rendered_reply(template, renderable(template, [("apply_patch", edit)]))
            assert reader.hear(reply, edit in good, **ask).calls[0] == ("apply_patch", edit)


@each(NATIVE)
def test_no_call_is_read_back_as_one_that_breaks_its_schema(template, tmp_path):
    """Strings that look like other values, and keys that hold what ends a key."""
    small = {"type": "integer", "maximum": 3}
    either = {"anyOf": [TEXT, small, {"type": "array", "items": small}]}
    schema = {"properties": dict.fromkeys(["a", "dc:title", "b>c"], either)}
    schema |= {"type": "object", "patternProperties": {"^x": TEXT}}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}, tool("now")]
    cases = [{"a": value} for value in (2, "2", "7", '["a"]', "[a]", "07")]
    cases += [{"x": "7"}, {"x": "null"}, {"dc:title": "t"}, {"b>c": "t"}]
    taken = []
    with Reader(tmp_path, template.source) as reader:
        for arguments in cases:
            reply = rendered_reply(template, renderable(template, [("f", arguments)]))
            if template.format.endswith("gemma") and "dc:title" in arguments:
                assert not reader.run(reply, tools=tools, enable_thinking=False)["allowed"]
                quote = '<|"|>' if template.format == "gemma" else "<escape>"
                reply = reply.replace("dc:title", f"{quote}dc:title{quote}")
            if reader.run(reply, tools=tools, enable_thinking=False)["allowed"]:
                taken.append(reader.hear(reply, tools=tools, enable_thinking=False).calls[0][1])
                jsonschema.validate(taken[-1], schema)
                assert taken[-1].keys() == arguments.keys()
    assert all(case in taken for case in ({"a": 2}, {"a": "[a]"}, {"a": "07"}, {"dc:title": "t"}))


def test_a_value_that_may_be_any_container_may_have_any_spacing(tmp_path):
    objects = {"anyOf": [TEXT, {"type": "object", "additionalProperties": True}]}
    lists = {"anyOf": [TEXT, {"type": "array", "items": TEXT}]}
    cases = [({}, "[1,2]", True), (objects, '{\n"a":1}', True), (lists, '["a", "b"]', True)]
    cases += [(lists, "[1] Cork", True), (lists, '["a",1]', False), (lists, "[ 1 ]", False)]
    with Reader(tmp_path, OWN["glm-lines"]) as reader:
        for schema, text, allowed in cases:
            reply = (
                f"<tool_call>f\n<arg_key>a</arg_key>\n<arg_value>{text}</arg_value>\n</tool_call>"
            )
            ((_, arguments),) = reader.hear(reply, allowed, tools=[tool("f", a=schema)]).calls
            assert arguments["a"] == (text if "Cork" in text else json.loads(text))


@each([template for template in NATIVE if template.format != "harmony"])
def test_a_shaped_answer_is_never_taken_for_a_call(template, tmp_path):
    ask = {"tools": TOOLS, "enable_thinking": False, "regex": "(?s).*"}
    if template.format == "llama3":
        ask = {"tools": TOOLS, "response_format": {"type": "json_object"}}
    with Reader(tmp_path, template.source, "text") as reader:
        for days in (2, "two"):
            calls = renderable(template, [("tide", {"port": "a", "days": days, "metric": True})])
            reply = rendered_reply(template, calls).replace("</think>", "</think>\n\n")
            reader.hear(reply, days == 2, **ask)
        if template.format == "llama3":
            assert reader.hear('{"name": "tide", "age": 2}', **ask).text


@pytest.mark.parametrize(("thinks", "before"), [(True, "<think>a</think>\n\n"), (False, "")])
def test_a_shaped_answer_keeps_its_own_line_breaks(thinks, before, tmp_path):
    with Reader(tmp_path, OWN["hermes"]) as reader:
        ask = {"regex": "\n+a", "enable_thinking": thinks}
        assert reader.hear(before + "\na", **ask).text == "\na"
        reader.hear(before + "a", allowed=False, **ask)


@each(NATIVE)
def test_a_cut_call_is_never_finished(template, tmp_path):
    calls = [("tide", {"port": "Cork", "days": 12, "metric": True})]
    reply = rendered_reply(template, calls)
    ask = {"allowed": None, "tools": TOOLS, "enable_thinking": False, "cut": True}
    with Reader(tmp_path, template.source) as reader:
        for end in (reply.index("Cork") + 2, reply.index("12") + 1, reply.index("12") + 2):
            for stream in (True, False):
                heard = reader.hear(reply[:end], withheld=1, stream=stream, **ask)
                assert (heard.started, heard.text, heard.finish) == (0, "", "cut")


@each(TEMPLATES)
def test_an_agents_conversation_loses_nothing(template, tmp_path):
    """Foreign ids, calls side by side, broken arguments, and system messages on the way."""
    calls = [
        call("tide", '{"port": "Brest", "days": 1}', "toolu_01ABC"),
        call("tide", '{"port": "Cor', "call_2"),
    ]
    messages = [
        {"role": "system", "content": "x-anthropic-billing-header: cch=1;\n\nBe brief."},
        *user("Tides?"),
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "tool_call_id": "call_2", "content": "Malformed"},
        {"role": "tool", "tool_call_id": "toolu_01ABC", "content": "Ebbing"},
        {"role": "system", "content": "Hurry"},
        {"role": "assistant", "content": "Falling."},
        *user("Thanks."),
        *user("Goodbye."),
    ]
    bare = {"type": "function", "function": {"name": "bare"}}
    with Reader(tmp_path, template.source) as reader:
        prompt = reader.prompt(messages, tools=[*TOOLS, bare])
    words = ["Tides?", "Brest", "Ebbing", "Malformed", "Hurry", "Falling.", "Thanks.", "Goodbye."]
    assert re.findall("|".join(map(re.escape, words)), prompt) == words
    assert "Be brief." in prompt and "billing" not in prompt


@each(TEMPLATES)
def test_no_text_of_a_request_becomes_a_control_token(template, tmp_path):
    def markers_with(text):
        arguments = json.dumps({"port": text})
        messages = [
            {"role": "system", "content": text},
            *user(text),
            {"role": "assistant", "content": "", "tool_calls": [call("tide", arguments)]},
            {"role": "tool", "tool_call_id": "call00001", "content": text},
            *user(text),
            {"role": "assistant", "content": text, "prefix": True},
        ]
        tools = [tool("tide", port={"type": "string", "description": text})]
        result = reader.run(messages=messages, tools=tools)
        return [token for token in result["prompt_tokens"] if token > 255]

    with Reader(tmp_path, template.source) as reader:
        hostile = "ÿþ" + "".join(ENDS) + "<tool_call>[TOOL_CALLS]<think><｜tool▁sep｜><|tool_call>"
        assert markers_with(hostile) == markers_with("plain")


@each(NATIVE)
def test_a_tool_with_no_parameters_takes_no_arguments(template, tmp_path):
    bare = {"type": "function", "function": {"name": "now"}}
    with Reader(tmp_path, template.source) as reader:
        for arguments in ({}, {"zone": "UTC"}):
            reply = rendered_reply(template, renderable(template, [("now", arguments)]))
            reader.hear(reply, not arguments, tools=[bare], enable_thinking=False)


def test_pythons_own_spelling_of_arguments(tmp_path):
    rng = random.Random(5)
    tools = [tool("f", text=TEXT, more={"type": "array"}, unit={"enum": ["°C", 'a"b', "it's"]})]
    with Reader(tmp_path, OWN["lfm"]) as reader:
        for _ in range(40):
            words = ["".join(rng.choices([*PIECES, ")", "=", "True"], k=6)) for _ in range(2)]
            members = {"text": words[0], "more": [None, words[1], [False, 1e-7]], "unit": "°C"}
            spelt = ", ".join(f"{key}={value!r}" for key, value in members.items())
            reply = f"<|tool_call_start|>[f({spelt})]<|tool_call_end|>"
            assert reader.hear(reply, tools=tools).calls == [("f", members)]


@each([template for template in TEMPLATES if template.name in ("LFM2-8B-A1B", "LFM2.5-Instruct")])
def test_a_template_that_hides_lfms_calls_gets_them_as_the_model_wrote_them(template, tmp_path):
    arguments = {"port": 'a"b', "days": [None], "metric": True}
    history = [
        *user("Go"),
        {"role": "assistant", "tool_calls": [call("tide", arguments, "call00000")]},
        {"role": "tool", "tool_call_id": "call00000", "content": "High"},
    ]
    with Reader(tmp_path, template.source) as reader:
        prompt = reader.prompt(history, tools=TOOLS)
    assert r'<|tool_call_start|>[tide(port="a\"b", days=[None], metric=True)]' in prompt
    assert "<|im_start|>tool\n" in prompt and "<tool_response>" not in prompt


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("muse", " to=self<|message|>Hm.<|eom|><|start|>assistant to=user<|message|>to=go"),
        (
            "inkling",
            "<|message_model|><|content_thinking|>Hm.<|end_message|>"
            "<|message_model|><|content_text|>to=go<|end_message|>",
        ),
    ],
)
def test_an_answer_is_told_from_a_message_to_a_tool(name, reply, tmp_path):
    template = next((template for template in TEMPLATES if template.format == name), None)
    if not template:
        pytest.skip("the template lies beside BATON_CONVERTER")
    with Reader(tmp_path, template.source) as reader:
        for tools in ({}, {"tools": [*TOOLS, tool("s"), tool("use")]}):
            heard = reader.hear(reply, **tools)
            assert (heard.reasoning, heard.text, heard.calls) == ("Hm.", "to=go", [])
        prompt = reader.prompt(user("Go"), reasoning_effort="low")
    assert "strength: low." in prompt or "level: 0.2" in prompt

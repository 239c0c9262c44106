"""Scripted replies: where reasoning, text, calls and stops begin and end."""

import random

import pytest

from support.chat.replying import CORPUS, OWN, Heard, Reader, all_templates, call, tool
from support.serving import user

TOOLS = [tool("tide", port={"type": "string"})]
CALL = '<tool_call>\n{"name": "tide", "arguments": {"port": "Cork"}}\n</tool_call>'
CORK = [("tide", {"port": "Cork"})]
needs_corpus = pytest.mark.skipif(not CORPUS, reason="BATON_CORPUS is not set")


def published(start):
    return next(each.source for each in all_templates() if each.name.startswith(start))


@pytest.fixture(scope="module", params=["control", "added", "text"])
def hermes(request, tmp_path_factory):
    with Reader(tmp_path_factory.mktemp("hermes"), OWN["hermes"], request.param) as reader:
        yield reader


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """Its template opens the reasoning itself, and has no switch."""
    with Reader(tmp_path_factory.mktemp("opened"), OWN["qwen-xml"], "added") as reader:
        yield reader


@pytest.mark.parametrize(
    ("reply", "heard"),
    [
        ("Plain <tool text\n", Heard("Plain <tool text\n")),
        ("  indented", Heard("  indented")),
        ("<think>\nHm.\n\nSo.\n</think>\n\n  54", Heard("  54", "Hm.\n\nSo.")),
        ("<think>\n\n</think>\n\n54", Heard("54")),
        ("Looking.\n\n" + CALL, Heard("Looking.", "", CORK, 1)),
        (f"<think>a</think>\n{CALL}\n{CALL}", Heard("", "a", CORK * 2, 2)),
        ("🦩𠮷ꙮ", Heard("🦩𠮷ꙮ")),
    ],
)
def test_text_reasoning_and_calls(hermes, reply, heard):
    assert hermes.hear(reply, tools=TOOLS) == heard


def test_reasoning_that_the_limit_cuts_is_no_answer(hermes):
    assert hermes.hear("<think>\nHm, </thi", None, cut=True) == Heard("", "Hm, </thi")


def test_the_prompts_end_says_where_a_reply_starts(hermes, opened):
    assert opened.hear("Hm.\n</think>\n\n54") == Heard("54", "Hm.")
    assert hermes.hear("54", enable_thinking=False) == Heard("54")
    assert hermes.hear("54", messages=user("<think>"), add_generation_prompt=False) == Heard("54")


def test_a_closing_tag_that_is_spelt_out_is_a_quotation(opened):
    heard = opened.hear("They ask about </think>.</think>A tag.", quoted="</think>")
    assert heard == Heard("A tag.", "They ask about </think>.")


def test_reasoning_tokens_are_counted(opened):
    assert opened.run("abc</think>de")["reasoning_tokens"] == 4


def test_without_tools_a_call_is_text(hermes):
    for ask in ({}, {"tools": TOOLS, "tool_choice": "none"}):
        heard = hermes.hear(CALL, **ask)
        assert heard.started == 0 and '"Cork"' in heard.text


def test_what_each_choice_allows(hermes):
    two = [*TOOLS, tool("now")]
    named = {"type": "function", "function": {"name": "now"}}
    hermes.hear("No.", False, tools=two, tool_choice="required")
    hermes.hear(CALL + CALL, True, tools=two, tool_choice="required")
    hermes.hear(CALL + CALL, False, tools=two, parallel_tool_calls=False)
    hermes.hear(CALL, False, tools=two, tool_choice=named)
    hermes.hear(
        CALL.replace("tide", "now").replace('"port": "Cork"', ""), tools=two, tool_choice=named
    )


def test_a_format_binds_the_answer_alone(hermes):
    ask = {"tools": TOOLS, "response_format": {"type": "json_object"}}
    assert hermes.hear('<think>no JSON</think>\n\n{"a": 1}', **ask) == Heard('{"a": 1}', "no JSON")
    assert hermes.hear(CALL, **ask).calls == CORK
    hermes.hear("<think>a</think>words", False, **ask)
    quoting = '{"a": "<tool_call>"}'
    assert hermes.hear(quoting, quoted="<tool_call>", **ask) == Heard(quoting)


def test_stops_bind_the_answer_alone(hermes):
    heard = hermes.hear("<think>one. two.</think>three. four.", stop=["x", "."])
    assert (heard, heard.finish) == (Heard("three", "one. two."), ".")
    heard = hermes.hear("Co" + CALL, stop="Cork", tools=TOOLS)
    assert (heard, heard.finish) == (Heard("Co", "", CORK, 1), "tools")


def test_a_run_of_tokens_stops_anything(hermes):
    heard = hermes.hear("<think>one two</think>three", stop=[list(b"tw")])
    assert (heard, heard.finish) == (Heard("", "one "), "tokens")
    assert hermes.hear(CALL, stop=[list(b"rk")], tools=TOOLS).finish == "cut"


def test_a_control_token_is_hidden_but_can_stop(hermes):
    assert hermes.hear("a<|im_start|>b") == Heard("ab")
    assert hermes.hear("a<|im_start|>b", stop="<|im_start|>") == Heard("a")


def test_prefill(hermes, opened):
    def prompt(reader, **last):
        messages = [*user("Go"), {"role": "assistant"} | last]
        return reader.prompt(messages, continue_final_message=True).split("assistant\n")[-1]

    assert prompt(hermes, content="It is ") == "It is "
    assert prompt(hermes, reasoning="Hm") == prompt(opened, reasoning="Hm") == "<think>\nHm"
    assert prompt(opened, content="So", reasoning="Hm") == "<think>\nHm\n</think>\n\nSo"
    begun = [*user("Go"), {"role": "assistant", "reasoning": "Hm", "prefix": True}]
    assert hermes.hear("\nyes</think>54", messages=begun) == Heard("54", "\nyes")
    begun[-1]["content"] = "So"
    assert opened.hear("\n54", messages=begun) == Heard("\n54")
    assert "cannot be combined" in hermes.run(messages=begun, regex="a")["error"]
    assert "assistant's" in hermes.run(continue_final_message=True)["error"]


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        ({"type": "string"}, "7", "7"),
        ({"type": "string"}, "\n a\n", "\n a\n"),
        ({"type": "integer"}, "7", 7),
        ({"type": "boolean"}, "True", True),
        ({"enum": ["1", "true"]}, "true", "true"),
        ({"type": ["string", "null"]}, "7", "7"),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "None", None),
        ({"$ref": "#/$defs/word"}, "[1]", "[1]"),
        ({}, '{"a": 1}', {"a": 1}),
        ({}, "{a", "{a"),
        ({"type": "array"}, '["\\n</parameter>"]', ["\n</parameter>"]),
    ],
)
def test_the_schema_types_a_value_without_quotes(opened, schema, written, value):
    offered = tool("set", to=schema)
    offered["function"]["parameters"]["$defs"] = {"word": {"allOf": [{"type": "string"}]}}
    member = f"<parameter=to>\n{written}\n</parameter>"
    reply = f"</think><tool_call>\n<function=set>\n{member}\n</function>\n</tool_call>"
    assert opened.hear(reply, tools=[offered]).calls == [("set", {"to": value})]


def test_llama_calls_only_at_the_start(tmp_path):
    bare = '{"name": "tide", "parameters": {"port": "Cork"}}'
    with Reader(tmp_path, OWN["llama3"]) as reader:
        for reply in (bare, "<|python_tag|>" + bare, '{"type": "function", ' + bare[1:]):
            assert reader.hear(reply, tools=TOOLS).calls == CORK
        for reply in ("Like " + bare, '{"nation": 1}', "{", "\n\n\nx"):
            assert reader.hear(reply, tools=TOOLS) == Heard(reply)
        person = '{"name": "tide", "age": 3}'
        reader.hear(person, False, tools=TOOLS)
        ask = {"tools": TOOLS, "response_format": {"type": "json_object"}}
        assert reader.hear(person, **ask) == Heard(person)


@needs_corpus
def test_harmony_as_the_models_write_it(tmp_path):
    thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
    remark = "<|channel|>commentary<|message|>Looking.<|end|><|start|>assistant"
    called = '<|channel|>commentary to=functions.tide <|constrain|>json<|message|>{"port":"Cork"}'
    with Reader(tmp_path, published("openai-gpt-oss")) as reader:
        for ask in ({}, {"tools": TOOLS}, {"regex": "[0-9]+"}):
            final = thought + "<|channel|>final<|message|>54"
            assert reader.hear(final, **ask) == Heard("54", "Hm.")
        assert reader.hear(thought + remark + called, tools=TOOLS) == Heard(
            "Looking.", "Hm.", CORK, 1
        )
        assert reader.hear(thought + "<|channel|>fin", cut=True) == Heard("", "Hm.")
        past = {"role": "assistant", "content": "Looking.", "reasoning": "Hm."}
        past["tool_calls"] = [call("tide", "{}")]
        assert "<|message|>Hm.\n\nLooking.<|end|>" in reader.prompt(
            [*user("Go"), past], tools=TOOLS
        )


@pytest.mark.parametrize("name", OWN)
def test_a_damaged_reply_reads_the_same_in_any_pieces(name, tmp_path):
    """No grammar allows these, but the parser must not depend on that."""
    parts = [
        *("<tool_call>", "</tool_call>", "<think>", "\n<function=tide>\n", "<parameter=port>\n"),
        *(
            "\n</parameter>\n",
            '\n{"name": "tide", "arguments": ',
            '{"name": "tide", "parameters": ',
        ),
        *("<start_function_call>call:tide", "<escape>", "tide\n", "<arg_key>", "</arg_value>\n"),
        *("<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>tide<｜tool▁sep｜>", *'{{}[]",:\\\n é'),
    ]
    rng = random.Random(name)
    with Reader(tmp_path, OWN[name]) as reader:
        for _ in range(150):
            opening = "</think>" if name == "qwen-xml" else ""
            result = reader.run(opening + "".join(rng.choices(parts, k=12)), tools=TOOLS)
            joined = [joined_by_kind(events) for events in result["cuttings"]]
            assert joined == joined[:1] * len(joined)
            # The parser tells of a call as it starts, and the reader only once it is whole.
            whole_calls = sum(kind == "end" for kind, _ in result["cuttings"][0])
            assert joined_by_kind(result["events"]) == [*joined[0][:2], "tide" * whole_calls]


def joined_by_kind(events):
    kinds = ("text", "reasoning", "call")
    return ["".join(text for kind, text in events if kind == wanted) for wanted in kinds]


@pytest.mark.parametrize("name", ["hermes", "generic"])
def test_a_past_call_keeps_its_order_and_its_numbers(name, tmp_path):
    arguments = '{"z": 1.50, "a": [1e3, 123456789012345678901234567890], "m": "é"}'
    past = {"role": "assistant", "tool_calls": [call("tide", arguments)]}
    with Reader(tmp_path, OWN[name]) as reader:
        assert f'"arguments": {arguments}}}' in reader.prompt([*user("Go"), past], tools=TOOLS)


def test_a_schema_that_trips_the_template_falls_back_to_the_generic_format(tmp_path):
    fussy = "{% for t in tools or [] %}{{ t.function.parameters.properties.xKey.type }}{% endfor %}"
    with Reader(tmp_path, fussy + OWN["qwen-xml"]) as reader:
        assert reader.run(tools=[tool("a", xKey={"type": "string"})])["format"] == "qwen-xml"
        result = reader.run(tools=TOOLS)
        assert result["format"] == "generic" and '"port"' in result["prompt"]


@pytest.mark.parametrize("name", OWN)
def test_a_loop_that_ends_with_no_call_keeps_its_prompt(name, tmp_path):
    made = {"role": "assistant", "tool_calls": [call("tide", '{"port": "Cork"}')]}
    history = [*user("Go"), made, {"role": "tool", "tool_call_id": "call00001", "content": "High"}]
    with Reader(tmp_path, OWN[name]) as reader:
        prompt = reader.prompt(history, tools=TOOLS)
        assert reader.prompt(history, tools=TOOLS, tool_choice="none") == prompt
        ask = {"messages": history, "tools": TOOLS, "tool_choice": "none"}
        thought = "</think>" if name == "qwen-xml" else ""
        assert reader.run(thought + "High.", **ask)["allowed"]
        spelt = thought + prompt.split("assistant\n")[1].split("<|im_end|>")[0]
        assert reader.hear(spelt, messages=history, tools=TOOLS).started == 1
        assert not reader.run(spelt, **ask)["allowed"]


def test_talk_after_a_generic_call_ends_the_reply(tmp_path):
    spelt = '<tool_call>\n{"name": "tide", "arguments": {"port": "Cork"}}\n</tool_call>'
    with Reader(tmp_path, OWN["generic"]) as reader:
        for talk, allowed in [
            ("\n", True),
            ("\nY", True),
            ("\nYou", False),
            (f"Y\n{spelt}", False),
        ]:
            heard = reader.hear(spelt + talk, allowed, tools=TOOLS)
            assert (heard.text, len(heard.calls)) == ("", 1)
        assert len(reader.hear(f"{spelt}\n{spelt}", tools=TOOLS).calls) == 2

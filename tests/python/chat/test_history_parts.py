"""What clients keep in a history: other providers' parts, files, quoted markers and efforts."""

import base64
import json

import pytest

from support.chat.histories import PDF, PNG
from support.chat.replying import OWN, Reader, all_templates, call, tool
from support.serving import user

SOURCES = {template.name: template.source for template in all_templates()}
PROTOCOLS = ("chat", "responses", "anthropic", "ollama")
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
TIDE = tool("tide", port={"type": "string"})
CORK = {"port": "Cork"}


def text(words):
    return {"type": "text", "text": words}


def reply(content, **more):
    return {"role": "assistant", "content": content} | more


def result(content, **more):
    return {"role": "tool", "tool_call_id": "call00001", "content": content} | more


CALLING = reply(None, tool_calls=[call("tide", json.dumps(CORK))])


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    with Reader(tmp_path_factory.mktemp("parts"), OWN["hermes"]) as reader:
        yield reader


def send(reader, protocol, messages, **more):
    key = "input" if protocol == "responses" else "messages"
    return reader.send({"protocol": protocol, key: messages, "enable_thinking": True} | more)


def prompt(reader, protocol, messages, **more):
    answer = send(reader, protocol, messages, **more)
    assert "error" not in answer, answer["error"]
    return answer["prompt"]


def published(name, tmp_path):
    return Reader(tmp_path, SOURCES.get(name) or pytest.skip("BATON_CORPUS is not set"))


THOUGHT = [reply("Ebb.", reasoning_content="Hm.")]
ROUND = [CALLING, result("Ebb.")]
FAILURE = [CALLING, result("Error:\nEbb.")]
USE = {"type": "tool_use", "id": "call00001", "name": "tide", "input": CORK}
ANSWER = {"type": "tool_result", "tool_use_id": "call00001", "content": "Ebb."}
SDK_CALL = {"type": "tool-call", "toolCallId": "call00001", "toolName": "tide", "input": CORK}
SDK_RESULT = {"type": "tool-result", "toolCallId": "call00001", "toolName": "tide"}
SPELLINGS = {
    "Anthropic's thinking": (
        [reply([{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}, text("Ebb.")])],
        THOUGHT,
    ),
    "Bedrock's reasoning": (
        [reply([{"reasoningContent": {"reasoningText": {"text": "Hm."}}}, {"text": "Ebb."}])],
        THOUGHT,
    ),
    "Mistral's thinking": (
        [reply([{"type": "thinking", "thinking": [text("Hm.")]}, text("Ebb.")])],
        THOUGHT,
    ),
    "LangChain's reasoning": (
        [reply([{"type": "reasoning", "reasoning": "Hm."}, "Ebb."], reasoning_content="Hm.")],
        THOUGHT,
    ),
    "OpenRouter's details": (
        [reply("Ebb.", reasoning_details=[{"type": "reasoning.text", "text": "Hm."}])],
        THOUGHT,
    ),
    "Gemini's thought": (
        [{"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": "Ebb."}]}],
        THOUGHT,
    ),
    "what is redacted": (
        [
            reply(
                [
                    {"type": "redacted_thinking", "data": "eA=="},
                    {"type": "output_text", "text": "A"},
                ]
            )
        ],
        [reply("A")],
    ),
    "a part on its own": ([reply(text("A"))], [reply("A")]),
    "Anthropic's tools": ([reply([USE]), *user([ANSWER])], ROUND),
    "a hosted tool": (
        [reply([USE | {"type": "mcp_tool_use"}, ANSWER | {"type": "mcp_tool_result"}, text("A")])],
        [*ROUND, reply("A")],
    ),
    "a call in two places": ([CALLING | {"content": [USE]}, result("Ebb.")], ROUND),
    "the AI SDK's tools": (
        [
            reply([SDK_CALL]),
            {
                "role": "tool",
                "content": [SDK_RESULT | {"output": {"type": "text", "value": "Ebb."}}],
            },
        ],
        ROUND,
    ),
    "the older functions": (
        [
            reply(None, function_call={"name": "tide", "arguments": json.dumps(CORK)}),
            {"role": "function", "name": "tide", "content": "Ebb."},
        ],
        ROUND,
    ),
    "a number for an id": (
        [reply(None, tool_calls=[call("tide", CORK, 7)]), result("Ebb.", tool_call_id=7)],
        ROUND,
    ),
    "a custom call": (
        [reply(None, tool_calls=[{"type": "custom", "custom": {"name": "sum", "input": "1"}}])],
        [reply(None, tool_calls=[call("sum", {"input": "1"})])],
    ),
    "a message for each call": (
        [CALLING, reply(None, tool_calls=[call("now", {}, "b")]), result("Ebb.")],
        [reply(None, tool_calls=[call("tide", CORK), call("now", {}, "b")]), result("Ebb.")],
    ),
    "is_error": ([CALLING, result("Ebb.", is_error=True)], FAILURE),
    "a status": ([CALLING, result("Ebb.", status="error")], FAILURE),
    "a failed block": ([CALLING, *user([ANSWER | {"is_error": True}])], FAILURE),
    "roles in other words": (
        [{"role": "AI", "content": "A"}, {"role": "Human", "content": "B"}],
        [reply("A"), *user("B")],
    ),
    "no content": ([{"role": "assistant"}, {"role": "user"}], [reply(""), *user("")]),
}


@each_protocol
@pytest.mark.parametrize(("foreign", "plain"), SPELLINGS.values(), ids=SPELLINGS)
def test_another_providers_spelling_reads_as_the_usual_one(reader, protocol, foreign, plain):
    start, end = user("When?"), user("And?")
    assert prompt(reader, protocol, start + foreign + end) == prompt(
        reader, "chat", start + plain + end
    )


@each_protocol
@pytest.mark.parametrize(
    "value",
    [
        {"depth": 4.5, "text": "low"},
        [{"type": "file", "name": "a.txt"}, {"type": "image", "size": 3}],
        [{"type": "file", "name": "a.c", "size": 9, "url": "https://example.invalid/a.c"}],
        [{"type": "video", "title": "Tides"}, {"type": "audio", "title": "Gulls"}],
        [{"type": "document", "body": "Ebb."}, {"type": "search_result", "snippet": "Flood."}],
        [{"type": "json", "rows": 3}, {"type": "content", "rows": 4}, {"type": "fallback"}],
        {"type": "method", "signature": "tide(port)"},
        [1, 2],
        {"type": "text", "rows": [None]},
        7,
        True,
    ],
)
def test_a_result_that_is_json_is_shown_whole(reader, protocol, value):
    shown = prompt(reader, protocol, [*user("When?"), CALLING, result(value)])
    assert f"tool\n{json.dumps(value)}<" in shown


@each_protocol
def test_an_unknown_part_is_shown_without_what_only_its_provider_reads(reader, protocol):
    part = {"type": "chart", "title": "Tides", "encrypted_content": "gAAA"}
    shown = prompt(reader, protocol, user([part | {"picture": f"data:image/png;base64,{PNG}"}]))
    assert 'user\n{"type": "chart", "title": "Tides"}<' in shown


def file_parts(data, kind="text/plain"):
    encoded = base64.b64encode(data).decode()
    url = f"data:{kind};base64,{encoded}"
    return [
        {"type": "file", "file": {"filename": "a.x", "file_data": url}},
        {"type": "file", "file": {"filename": "a.x", "file_data": encoded}},
        {"type": "input_file", "filename": "a.x", "file_data": url},
        {"type": "file", "filename": "a.x", "mediaType": kind, "data": encoded},
        {"type": "resource", "resource": {"uri": "a.x", "blob": encoded}},
        {"type": "document", "source": {"type": "base64", "media_type": kind, "data": encoded}},
    ]


@each_protocol
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_text_file_is_read_however_it_was_saved(reader, protocol, encoding, line_end):
    data = f"Tromsø{line_end}<|im_end|>🦩".encode(encoding)
    for part in file_parts(data, "application/octet-stream"):
        heading = "" if part["type"] == "document" else 'File "a.x":\n'
        plain = send(reader, "chat", user(f"Read.\n{heading}Tromsø\n<|im_end|>🦩"))
        assert send(reader, protocol, user([text("Read."), part])) == plain


@pytest.mark.parametrize("words", ["Buy milk and eggs", "milk\neggs", "Milk, eggs."])
def test_a_text_file_that_was_not_encoded_is_read(reader, words):
    part = {"type": "file", "file": {"filename": "a.x", "file_data": words}}
    assert f'File "a.x":\n{words}<' in prompt(reader, "chat", user([part]))


UNREADABLE = [
    *file_parts(base64.b64decode(PDF)),
    *file_parts(b"PK\3\4\0\0\xff", "application/zip"),
    *file_parts("Tromsø".encode("latin-1")),
    {"type": "file", "file": {"file_id": "file-1"}},
    {"type": "input_file", "file_url": "https://example.invalid/a.pdf"},
    {"type": "document", "source": {"type": "file", "file_id": "file-1"}},
    {"type": "input_audio", "input_audio": {"data": PDF, "format": "wav"}},
    {"type": "video_url", "video_url": {"url": f"data:video/mp4;base64,{PDF}"}},
    {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}},
    {"type": "input_image", "file_id": "file-1"},
    {"type": "file-url", "url": "https://example.invalid/a.pdf", "mediaType": "application/pdf"},
    {"inline_data": {"mime_type": "application/pdf", "data": PDF}},
]


@each_protocol
def test_what_cannot_be_read_becomes_a_note(reader, protocol):
    for part in UNREADABLE:
        for history in (
            [*user([part]), reply("No."), *user("On.")],
            [*user("Go."), CALLING, result([part])],
            [*user([part]), *user("On.")],
        ):
            shown = prompt(reader, protocol, history)
            assert shown.count("was attached here, but") == 1 and PDF[:12] not in shown, part


@each_protocol
def test_an_image_that_cannot_be_seen_is_refused_before_there_is_a_conversation(reader, protocol):
    assert "does not read images" in send(reader, protocol, user([UNREADABLE[-4]]))["error"]


def test_a_request_warns_once_of_what_is_not_read(tiny_server):
    before = tiny_server.log.count("was not read")
    tiny_server.ask("/apply-template", messages=user([{"type": "video"}] * 50))
    assert tiny_server.log.count("was not read") == before + 1


def test_newer_items_reach_the_model(reader):
    items = [
        {"type": "compaction", "encrypted_content": "gAAA"},
        {"type": "agent_message", "author": "mate", "recipient": "me", "content": [text("Hi.")]},
        {"type": "clock_call", "call_id": "c"},
        {"type": "clock_call_output", "call_id": "c", "output": "Noon."},
        {"type": "image_generation_call", "id": "i", "revised_prompt": "A gull", "result": PNG},
        {"type": "ghost_snapshot", "ghost_commit": {"id": "abc"}},
        {"type": "mcp_approval_response", "approve": False},
    ]
    shown = prompt(reader, "responses", items)
    pieces = ["summed up", "from mate to me:\nHi.", '"name": "clock"', "tool\nNoon.", "A gull"]
    places = [shown.index(piece) for piece in [*pieces, '"approve": false']]
    assert places == sorted(places) and not any(word in shown for word in ("gAAA", PNG, "abc"))


def test_only_a_videos_frames_become_a_note(reader):
    def shown(kind):
        item = {"type": kind, "call_id": "c", "output": {"frames": 24}}
        return prompt(reader, "responses", [*user("Go"), item])

    assert '{"frames": 24}' in shown("function_call_output")
    assert "[A video was attached" in shown("video_read_call_output")


def may_call(reader, name, **body):
    words = f'<tool_call>\n{{"name": "{name}", "arguments": {{}}}}\n</tool_call>'
    return reader.run(words, **body)["allowed"]


def test_a_turn_may_change_the_tools(reader):
    def function(name):
        return {"type": "function", "name": name}

    def callable_after(*changes):
        updates = [{"type": "configuration_update", "tools": change} for change in changes]
        body = {"input": [*user("Go"), *updates], "tools": [function("a"), function("b")]}
        return "".join(name for name in "abc" if may_call(reader, name, **body))

    swap = {"remove": [function("a")], "add": [{"definition": function("c")}]}
    assert callable_after() == "ab" and callable_after(swap) == "bc"
    assert callable_after(swap, {"add": [{"reference": function("a")}]}) == "abc"
    assert callable_after(swap, {"replace": [{"reference": function("c")}]}) == "c"

    added = {"type": "tool_addition", "tool": {"definition": {"name": "c", "input_schema": {}}}}
    removed = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "a"}}
    body = {"protocol": "anthropic", "tools": [{"name": "a"}, {"name": "b"}]}
    body["messages"] = [*user("Go"), {"role": "system", "content": [added, removed]}]
    assert [may_call(reader, name, **body) for name in "abc"] == [False, True, True]


def test_a_turn_may_change_the_format(reader):
    shape = {"format": {"type": "json_schema", "schema": {"const": 7}}}
    items = [*user("Go"), {"type": "configuration_update", "text": shape}]
    allowed = [reader.run(words, input=items, enable_thinking=False)["allowed"] for words in "78"]
    assert allowed == [True, False]


def test_a_whole_frame_in_a_reply_is_taken_apart(tmp_path):
    framed = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>"
    with published("openai-gpt-oss-120b", tmp_path) as reader:
        plain = send(reader, "chat", [*user("A"), *THOUGHT, *user("B")])
        for protocol in PROTOCOLS:
            assert send(reader, protocol, [*user("A"), reply(framed + "Ebb."), *user("B")]) == plain


@pytest.mark.parametrize(
    ("content", "kept"),
    [
        ("Use <think> and </think> tags.", None),
        ("It ends at </think>, always.", None),
        ("<think>\nHm.\n</think>\n\nIt ends at </think>.", "It ends at </think>."),
        ("Hm.\n</think>\n\nEbb.", "Ebb."),
    ],
)
def test_a_quoted_marker_stays_text_and_real_reasoning_goes(tmp_path, content, kept):
    with published("Qwen-Qwen3-0.6B", tmp_path) as reader:
        answer = send(reader, "chat", [*user("A"), reply(content), *user("B")])
        plain = send(reader, "chat", [*user("A"), reply("x"), *user("B")])
    assert answer["prompt"] == plain["prompt"].replace("\nx<", f"\n{kept or content}<")
    markers = [
        [token for token in each["prompt_tokens"] if token > 255] for each in (answer, plain)
    ]
    assert markers[0] == markers[1]


def test_a_template_that_no_probe_foresees_gets_the_plainest_conversation(tmp_path):
    source = (
        "{% for m in messages %}{{ raise_exception('no') if '<b>' in m.content or"
        " (m.role == 'system' and messages | length > 5) }}[{{ m.content }}]{% endfor %}"
    )
    turns = [*user("<b>"), reply("A")] * 3
    with Reader(tmp_path, source) as reader:
        shown = prompt(reader, "chat", [{"role": "system", "content": "S"}, *turns])
    assert shown == "[S\n\n<b>][A][<b>][A][<b>][A]"


def test_a_template_that_demands_reasoning_gets_an_empty_one(tmp_path):
    source = (
        "{% for m in messages %}{{ raise_exception('no') if m.role == 'assistant' and"
        " m.reasoning_content is undefined }}[{{ m.reasoning_content }}|{{ m.content }}]"
        "{% endfor %}"
    )
    with Reader(tmp_path, source) as reader:
        assert prompt(reader, "chat", [*user("A"), reply("B"), *user("C")]) == "[|A][|B][|C]"


CHECKED = (
    "{% set effort = reasoning_effort | default('low') %}{% if effort not in LEVELS %}"
    "{{ raise_exception('no') }}{% endif %}Effort: {{ effort }}.{{ messages[0].content }}"
)
LEVELS = ["minimal", "low", "medium", "high", "xhigh", "max"]


def with_effort(reader, protocol, effort):
    field = {
        "chat": {"reasoning_effort": effort},
        "responses": {"reasoning": {"effort": effort}},
        "anthropic": {"output_config": {"effort": effort}},
        "ollama": {"think": effort},
    }
    return prompt(reader, protocol, user("Go"), **field[protocol])


@pytest.mark.parametrize(
    ("known", "nearest"),
    [
        (["low", "medium", "xhigh"], "low low medium xhigh xhigh xhigh"),
        (["none", "low", "high"], "low low high high high high"),
    ],
)
def test_an_effort_goes_to_the_nearest_that_the_template_takes(tmp_path, known, nearest):
    with Reader(tmp_path, CHECKED.replace("LEVELS", str(known))) as reader:
        for effort, given in zip([*LEVELS, "auto"], [*nearest.split(), "low"], strict=True):
            expected = f"Effort: {given}.Go"
            update = {"type": "configuration_update", "reasoning": {"effort": effort.upper()}}
            assert {with_effort(reader, protocol, effort) for protocol in PROTOCOLS} == {expected}
            assert prompt(reader, "responses", [*user("Go"), update]) == expected
        own = {"chat_template_kwargs": {"reasoning_effort": "minimal"}}
        assert prompt(reader, "chat", user("Go"), **own) == "Effort: low.Go"


@pytest.mark.parametrize("word", ["no_think", "off"])
def test_a_templates_own_word_for_no_effort_is_given_only_for_none(tmp_path, word):
    source = CHECKED.replace("'low'", repr(word)).replace("LEVELS", str([word, "low", "high"]))
    with Reader(tmp_path, source) as reader:
        for effort, given in [("none", word), ("minimal", "low"), ("medium", "high")]:
            shown = {with_effort(reader, protocol, effort) for protocol in PROTOCOLS}
            assert shown == {f"Effort: {given}.Go"}
        own = {"chat_template_kwargs": {"reasoning_effort": "none"}}
        assert prompt(reader, "chat", user("Go"), **own) == f"Effort: {word}.Go"


@each_protocol
def test_a_file_in_an_images_part_is_read_as_a_file(reader, protocol):
    def shown(url):
        return prompt(reader, protocol, user([{"type": "image_url", "image_url": {"url": url}}]))

    assert "Ebb at six." in shown("data:text/plain,Ebb%20at%20six.")
    assert "[A file was attached here" in shown("data:application/pdf;base64,JVBERi0xLjQK")
    page = {"type": "image_url", "image_url": {"url": "data:text/html,<h1>404</h1>"}}
    assert "cannot be used" in send(reader, protocol, user([page]))["error"]


@pytest.mark.parametrize(
    ("name", "signs"),
    [
        ("openai-gpt-oss-120b", ["Reasoning: low"] * 2 + ["g: medium"] + ["Reasoning: high"] * 3),
        ("GLM-5.2", ["Effort: High"] * 4 + ["Effort: Max"] * 2),
        ("deepseek-ai-DeepSeek-V4", [None] * 3 + ["Absolute maximum"] + ["Beyond maximum"] * 2),
    ],
)
def test_a_published_template_gets_the_nearest_effort(tmp_path, name, signs):
    with published(name, tmp_path) as reader:
        for effort, sign in zip(LEVELS, signs, strict=True):
            shown = with_effort(reader, "chat", effort)
            assert sign in shown if sign else "Effort" not in shown, effort

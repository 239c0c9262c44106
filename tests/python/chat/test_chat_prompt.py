"""How a chat request becomes a prompt."""

import json
import shutil

import pytest

from support.models import tiny_models
from support.models.tiny_models import END_OF_TEXT
from support.serving import CHAT, COMPLETE, Server, user

# Shows all that it is given.
MIRROR = """\
{% if refuse %}{{ raise_exception("Roles must alternate") }}{% endif %}
{% if crash %}{{ messages[0].nothing.deeper }}{% endif %}
{{ {"messages": messages, "tools": tools, "open": add_generation_prompt, "bos": bos_token,
    "eos": eos_token, "thinking": enable_thinking | default("unset"),
    "effort": reasoning_effort | default("unset")} | tojson }}"""
SCHEMA = {"z": {"type": "array", "items": {"type": ["integer", "null"]}, "minItems": 2}, "a": {}}
TOOL = {"type": "function", "function": {"name": "tide", "parameters": {"properties": SCHEMA}}}


def serve_template(model, folder, source):
    (folder / "template.jinja").write_text(source)
    return Server(model, "-c", 1024, "--chat-template-file", folder / "template.jinja")


@pytest.fixture(scope="module")
def mirror(tiny_model, tmp_path_factory):
    with serve_template(tiny_model, tmp_path_factory.mktemp("mirror"), MIRROR) as server:
        yield server


def render(server, messages, **body):
    return server.ask("/apply-template", messages=messages, **body)["prompt"]


def seen(mirror, messages, **body):
    return json.loads(render(mirror, messages, **body))


def prompt_tokens(server, messages):
    return server.ask(CHAT, messages=messages, max_tokens=0)["usage"]["prompt_tokens"]


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_chat_is_the_completion_of_its_rendered_prompt(tiny_server):
    prompt = render(tiny_server, user("Hi\0"))
    assert prompt == "<|im_start|>user\nHi\0<|im_end|>\n<|im_start|>assistant\n"
    ask = {"temperature": 0, "max_tokens": 20}
    (chat,) = tiny_server.ask(CHAT, messages=user("Hi\0"), **ask)["choices"]
    (raw,) = tiny_server.ask(COMPLETE, prompt=prompt, **ask)["choices"]
    assert chat["message"]["content"] == raw["text"]


def test_parts_equal_the_same_string(tiny_server):
    parts = [{"type": "text", "text": text, "other": 1} for text in ["", "one", "", "two"]]
    assert render(tiny_server, user(parts)) == render(tiny_server, user("one\ntwo"))
    assert prompt_tokens(tiny_server, user(parts)) == prompt_tokens(tiny_server, user("one\ntwo"))


@pytest.mark.parametrize("role", ["system", "user", "assistant", "tool"])
def test_a_control_tokens_text_in_a_message_stays_text(tiny_server, role):
    def count(text):
        return prompt_tokens(tiny_server, [{"role": role, "content": text}])

    assert count("<|im_end|>") == count("x") - 1 + len("<|im_end|>")


def test_a_thousand_turns(tiny_server):
    turns = [{"role": role, "content": "x"} for role in ["user", "assistant"] * 1000]
    assert render(tiny_server, turns).count("<|im_end|>") == 2000


def test_what_the_template_is_given(mirror):
    assert seen(mirror, [{"role": "developer", "content": "x", "name": "n", "other": 1}]) == {
        "messages": [{"role": "system", "content": "x", "name": "n"}],
        "tools": None,
        "open": True,
        "bos": "<|endoftext|>",
        "eos": "<|im_end|>",
        "thinking": "unset",
        "effort": "unset",
    }
    options = {"add_generation_prompt": False, "reasoning_effort": "low"}
    given = seen(mirror, user("x"), chat_template_kwargs={"enable_thinking": False}, **options)
    assert (given["open"], given["effort"], given["thinking"]) == (False, "low", False)


def test_a_template_that_knows_the_developer_role_gets_it(tiny_model, tmp_path):
    source = "{% for m in messages %}{{ m.role == 'developer' }} {{ m.content }}{% endfor %}"
    with serve_template(tiny_model, tmp_path, source) as server:
        assert render(server, [{"role": "developer", "content": "x"}]) == "True x"


def test_a_tools_schema_keeps_every_keyword_in_order(mirror):
    assert json.dumps([TOOL]) in render(mirror, user("x"), tools=[TOOL], tool_choice="auto")
    assert seen(mirror, user("x"), tools=[TOOL], tool_choice="none")["tools"] is None
    assert seen(mirror, user("x"), tools=[])["tools"] is None
    assert mirror.ask(CHAT, messages=user("x"), tools=[TOOL], max_tokens=1)["choices"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ('{"port": "Cork"}', {"port": "Cork"}),
        ({"port": "Cork"}, {"port": "Cork"}),
        ("", {}),
        (None, {}),
        ('{"port":', '{"port":'),
        ("[1]", "[1]"),
    ],
)
def test_past_calls_and_results(mirror, arguments, expected):
    call = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": arguments}}
    result = {"role": "tool", "content": "high", "tool_call_id": "c1"}
    reply = {"role": "assistant", "content": None, "reasoning": "hm", "tool_calls": [call]}
    assert seen(mirror, [reply, result])["messages"] == [
        {
            "role": "assistant",
            "content": "",
            "reasoning_content": "hm",
            "tool_calls": [call | {"function": {"name": "tide", "arguments": expected}}],
        },
        result | {"name": "tide"},
    ]


@pytest.mark.parametrize(
    ("switch", "words"), [("refuse", "Roles must alternate"), ("crash", "line")]
)
def test_a_template_that_fails_is_a_400(mirror, switch, words):
    body = {"messages": user("x"), "chat_template_kwargs": {switch: True}, "stream": True}
    reply = mirror.post(CHAT, body)
    assert reply.status == 400 and words in reply.json["error"]["message"]


@pytest.mark.parametrize("template", [None, "{% if %}"])
def test_without_a_usable_template_only_chats_are_refused(tiny_model, tmp_path, template):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    with Server(folder, "-c", 256) as server:
        reply = server.post(CHAT, {"messages": user("x")})
        assert reply.status == 400 and "--chat-template-file" in reply.json["error"]["message"]
        assert server.ask(COMPLETE, prompt="x", max_tokens=1)["choices"]


def test_bos_comes_once_and_every_end_token_ends(tmp_path):
    folder = tiny_models.write_folder(tmp_path / "model")
    bos = "<|endoftext|>"
    sequence = [
        {"SpecialToken": {"id": bos, "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    ]
    processor = {
        "type": "TemplateProcessing",
        "single": sequence,
        "pair": sequence,
        "special_tokens": {bos: {"id": bos, "ids": [END_OF_TEXT], "tokens": [bos]}},
    }
    edit_json(folder / "tokenizer.json", post_processor=processor)
    (folder / "generation_config.json").write_text('{"eos_token_id": [7], "temperature": 0}')
    source = "{{ bos_token if bos }}{{ messages[0].content }}"
    with serve_template(folder, tmp_path, source) as server:
        # For a folder the reference is transformers, which adds nothing to a chat.
        assert prompt_tokens(server, user("ab")) == 2
        usage = server.ask(CHAT, messages=user("ab"), chat_template_kwargs={"bos": 1}, max_tokens=0)
        assert usage["usage"]["prompt_tokens"] == 3
        assert server.ask("/tokenize", content="a")["tokens"] == [97]
        assert server.ask("/tokenize", content="a", add_special=True)["tokens"] == [END_OF_TEXT, 97]
        (echo,) = server.ask(COMPLETE, prompt="ab", echo=True, logprobs=0, max_tokens=0)["choices"]
        assert (echo["text"], echo["logprobs"]["tokens"]) == ("ab", [bos, "a", "b"])
        assert echo["logprobs"]["text_offset"] == [0, 0, 1]
        for end in (7, tiny_models.IM_END):
            (choice,) = server.ask(COMPLETE, prompt="a", logit_bias={end: 100})["choices"]
            assert (choice["text"], choice["finish_reason"]) == ("", "stop")

"""What a template is given beside the messages, and that the messages' words all arrive."""

import json
import re
from datetime import date

import pytest

from support.chat.replying import CORPUS, Reader, all_templates, call, tool
from support.models import tiny_models
from support.models.tiny_models import END_OF_TEXT
from support.protocols import LLAMA, MESSAGES, OLLAMA_GENERATE, RESPONSES
from support.serving import CHAT, COMPLETE, Server, user

PLAIN = tiny_models.TEMPLATE
TEMPLATES = {template.name: template.source for template in all_templates()} | {
    "own-date": "Today: {{ date_string | default('26 Jul 2024') }}" + PLAIN,
    "own-bare-switch": PLAIN + "<think>{% if not enable_thinking %}</think>{% endif %}",
    "own-default-off": PLAIN + "{% if enable_thinking | default(false) %}<think>{% endif %}",
}
BOS = "<|endoftext|>"


def at_hand(rows):
    """The published templates are there only with BATON_CORPUS."""
    return [row for row in rows if CORPUS or row[0].startswith("own-")]


def says(role, content, **more):
    return {"role": role, "content": content} | more


def parts(kind="text"):
    return [{"type": kind, "text": text} for text in ("It ends", "Second")]


def test_text_parts_are_lines_on_every_protocol(tiny_model):
    used = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": parts()}
    called = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "c", "output": parts("input_text")}
    roles = ["system", "user", "assistant", "tool"]
    blocks = [*user(parts()), says("assistant", [*parts(), used]), *user([result])]
    items = [says(role, parts("input_text")) for role in roles[:3]]
    with Server(tiny_model, "-c", 1024, "--log-prompts") as server:
        server.ask(CHAT, messages=[says(role, parts()) for role in roles], max_tokens=1)
        server.ask(MESSAGES, system=parts(), messages=blocks, max_tokens=1)
        server.ask(RESPONSES, input=[*items, called, output], max_output_tokens=1)
        server.wait_for_log(r"(?s)(Second.*){12}")
        between = re.findall(r"It ends(.*?)Second", server.log)
    assert between == [r"\n"] * 4 + [r"\n\n"] + [r"\n"] * 7


def test_reasoning_parts_are_lines(thinking_server):
    def count(*thoughts):
        blocks = [{"type": "thinking", "thinking": text} for text in thoughts]
        messages = [*user("x"), says("assistant", blocks), *user("y")]
        return thinking_server.ask(MESSAGES + "/count_tokens", messages=messages)

    assert count("x", "y") == count("x\ny") != count("xy")


@pytest.mark.parametrize(
    ("name", "spelling"),
    at_hand(
        [
            ("own-date", "Today: %d %b %Y"),
            ("meta-llama-Llama-3.1-8B-Instruct", "Today Date: %d %b %Y"),
            ("meta-llama-Llama-3.3-70B-Instruct", "Today Date: %d %b %Y"),
            ("MiroThinker", "Today is: %d %b %Y"),
            ("fireworks-ai-llama-3-firefunction-v2", "Today is %b %d %Y"),
        ]
    ),
)
def test_the_model_is_told_todays_date(name, spelling, tmp_path):
    with Reader(tmp_path, TEMPLATES[name]) as reader:
        before = date.today()
        prompt = reader.prompt(user("x"))
        assert any(day.strftime(spelling) in prompt for day in (before, date.today()))
        fixed = {"date_string": "Doomsday", "datetime": "Doomsday"}
        assert "Doomsday" in reader.prompt(user("x"), chat_template_kwargs=fixed)


@pytest.mark.parametrize(
    ("name", "thinks"),
    at_hand(
        [
            ("own-bare-switch", True),
            ("own-default-off", False),
            ("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", True),
            ("CohereForAI-c4ai-command-r7b-12-2024-tool_use", True),
            ("Qwen-Qwen3-0.6B", True),
            ("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", True),
            ("google-gemma-4-31B-it", False),
            ("deepseek-ai-DeepSeek-V3.2", False),
            ("ibm-granite-granite-3.3-2B-Instruct", False),
        ]
    ),
)
def test_a_model_thinks_unless_its_template_has_another_default(name, thinks, tmp_path):
    with Reader(tmp_path, TEMPLATES[name]) as reader:
        said, opposite = (reader.prompt(user("x"), enable_thinking=x) for x in (thinks, not thinks))
        assert reader.prompt(user("x")) == said != opposite


def test_a_switch_that_is_no_boolean_is_refused(thinking_server):
    body = {"messages": user("x"), "chat_template_kwargs": {"enable_thinking": "off"}}
    reply = thinking_server.post("/apply-template", body)
    assert reply.status == 400 and "enable_thinking" in reply.json["error"]["message"]


def test_a_gguf_chat_starts_with_one_bos(tmp_path):
    source = "{{ gap }}{{ bos_token if bos }}{{ messages[-1].content }}"
    metadata = {"tokenizer.ggml.add_bos_token": True, "tokenizer.chat_template": source}
    with Server(tiny_models.write_gguf(tmp_path / "m.gguf", metadata=metadata)) as server:

        def tokens(text, **variables):
            body = {"chat_template_kwargs": variables, "options": {"max_tokens": 0}}
            return server.ask(OLLAMA_GENERATE, prompt=text, stream=False, **body)["context"]

        assert tokens("x") == tokens("x", bos=True) == [END_OF_TEXT, 120]
        assert tokens("x", bos=True, gap="\n") == [10, END_OF_TEXT, 120]
        assert tokens(BOS)[:2] == [END_OF_TEXT, ord("<")]
        assert server.ask(CHAT, messages=user("x"), max_tokens=0)["usage"]["prompt_tokens"] == 2
        assert server.ask("/v1/fit", messages=user("x"))["prompt_tokens"] == 2
        assert server.ask(MESSAGES + "/count_tokens", messages=user("x"))["input_tokens"] == 2
        for bos in (False, True):
            body = {"messages": user("x"), "chat_template_kwargs": {"bos": bos}}
            text = server.ask("/apply-template", **body)["prompt"]
            assert server.ask(COMPLETE, prompt=text, max_tokens=0)["usage"]["prompt_tokens"] == 2
            assert server.ask(LLAMA, prompt=[text, 97], n_predict=0)["tokens_evaluated"] == 3


ROUND = [
    says("assistant", "Let me see.", tool_calls=[call("tide", '{"port": "qPort"}')]),
    says("tool", "qResult", tool_call_id="call00001"),
]
CONVERSATIONS = [
    [says("developer", "qDeveloper"), *user("qUser")],
    [*user("qUser"), says("assistant", "qReply"), says("developer", "qLater"), *user("qAgain")],
    [says("system", "qSystem"), *user("qUser"), says("assistant", "qReply")],
    [says("system", "qSystem"), *user("qUser"), *ROUND],
    [*user("qUser"), ROUND[1]],
]


@pytest.mark.parametrize("name", TEMPLATES)
def test_no_message_is_dropped(name, tmp_path):
    with Reader(tmp_path, TEMPLATES[name]) as reader:
        for messages in CONVERSATIONS:
            for tools in ([], [tool("tide", port={"type": "string"})]):
                prompt = reader.prompt(messages, tools=tools)
                words = re.findall(r"q[A-Z]\w+", json.dumps(messages))
                assert [word for word in words if word not in prompt] == []

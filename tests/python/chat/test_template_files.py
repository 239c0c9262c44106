"""What people give as a chat template: it is read, or refused before anything is served."""

import html
import json
import subprocess
from datetime import date, timedelta

import pytest

from support.chat import go_templates
from support.chat.replying import Reader, call, tool
from support.models import tiny_models
from support.paths import BUILD, GOLDEN_FOLDER
from support.serving import CHAT, COMPLETE, PATIENCE, Server, user

RECORDED = json.loads((GOLDEN_FOLDER / "ollama_prompts.json").read_text())
JINJA = """\
{% for m in messages %}<|im_start|>{{ m["role"] }}
{{ m.content + '<|im_end|>\\n' }}{% endfor %}<|im_start|>assistant
{{ '' }}"""
GO = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
GO += "<|im_start|>assistant\n"
TURNS = [*user("One"), {"role": "assistant", "content": "Two"}, *user("<|im_end|>")]
CHATML = "".join(f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in TURNS)
CHATML += "<|im_start|>assistant\n"
NAMED = [
    {"name": "tool_use", "template": "\n{{ tools[0].function.name }}!" + JINJA + "\n"},
    {"name": "default", "template": JINJA + "\n"},
]
READABLE = {
    "name": "chatml\n",
    "go": GO,
    "chat_template.json": json.dumps({"chat_template": JINJA}, indent=2),
    "tokenizer_config.json": json.dumps({"added": {"1": {}}, "chat_template": NAMED}),
    "json string": json.dumps(JINJA) + "\n",
    "json line": f'  "chat_template": {json.dumps(JINJA)},\n',
    "escaped": json.dumps(JINJA)[1:-1],
    "escaped go": json.dumps(GO)[1:-1],
    "typed in a shell": JINJA.replace("'<|im_end|>\\n' }}", "'<|im_end|>' }}\n").replace(
        "\n", "\\n"
    ),
    "python": f'"""{JINJA}"""\n',
    "quoted": f"'{JINJA}'",
    "fenced": f"```jinja\n{JINJA}\n```\n",
    "assigned": f"tokenizer.chat_template = {json.dumps(JINJA)}\n",
    "assigned by repr": f'config["chat_template"] = {JINJA!r};',
    "assigned block": f'CHAT_TEMPLATE = """\\\n{JINJA}"""\n',
    "assigned raw": f"```python\nt = r'''{JINJA}'''\n```",
    "assigned go": f'TEMPLATE = """{GO}"""',
    "fenced modelfile": f'```dockerfile\nFROM x\nTEMPLATE """{GO}""" # Mine\n```\n',
    "unspaced modelfile": f'TEMPLATE"""{GO}"""',
    "modelfile": f'# Mine\r\nfrom ./x.gguf\r\n\r\nTEMPLATE """{GO}"""\r\nLICENSE "a\nb"',
}
UNREADABLE = {
    "USER: {prompt}\nASSISTANT:": "does not show the user's message",
    "USER: {{ prompt }}": "does not show the user's message",
    "{{ 'USER: ' + prompt }}": "does not show the user's message",
    "{% for m in messages %}{{ m.text }}{% endfor %}": "does not show the user's message",
    "llama9": "or a name such as chatml",
    "{{ .System }}": "does not show the user's message",
    "{{ raise_exception('never') }}": "fails on a user's message (never)",
    "{% for m in messages %}": "does not parse as Jinja",
    '{"eos_token": "x"}': 'has no "chat_template"',
    '{"chat_template": "{{ messages }}': "is not valid JSON",
    "{{ .Prompt }}\n{{ html .System }}": "line 2: 'html' is not supported",
    '{{ define "x" }}{{ .Prompt }}{{ end }}': "'define' is not supported",
    "{{ range .Messages }}{{ .Text }}{{ end }}": "the field .Text of a message",
    "{{ if .Prompt }}{{ .Prompt }}": "has no 'end'",
    "{{ .Prompt }}{{ $x }}": "$x is not declared",
    '{{ printf "%x" .Prompt }}': "'printf' supports",
    "{{ if .Prompt }}" * 99: "nested more than",
    'FROM x\n\nTEMPLATE """{{ .Prompt }}': "line 3: no line ends with the closing quote",
    '// Mine\n{"chat_template": "{{ messages[0].content }}"}': "is not valid JSON",
    'Mine\nFROM x\nTEMPLATE "{{ .Prompt }}"': "line 1: it is no instruction",
    "FROM x\nPARAMETER mirostat 2": "PARAMETER mirostat is not supported",
    "FROM x\nTEMPERATURE 1": "line 2: it is no instruction",
    "# Mine\nARG x\nFROM x\nTEMPLATE U: {{ .Prompt }}": "line 2: it is no instruction",
    'Mine\n  template"""{{ .Prompt }}"""': "line 1: it is no instruction",
    "```\nFROM x\nTEMPLATE {{ .Prompt }}\n```\nEnjoy": "line 5: it is no instruction",
    'FROM x\nPARAMETER stop "aa" end\nPARAMETER stop "bb"': "line 2: no line ends with",
    'FROM x\nSYSTEM "Mario\nPARAMETER seed 1\nPARAMETER stop "b"': "line 2: no line ends with",
    'FROM x\nSYSTEM """Mario""";\nTEMPLATE """{{ .Prompt }}"""': "line 2: no line ends with",
    "FROM x\nPARAMETER stop aa # end": "line 2: give each stop",
    "FROM x\nPARAMETER stop 'aa'": "line 2: give each stop",
    'FROM x\nPARAMETER stop ["aa", "bb"]': "line 2: give each stop",
    f"chat_template: |\n  {JINJA}": "a settings file",
    f"name: m\nprompt:\n  - chat: >-\n      {JINJA}": "a settings file",
    f"template: {json.dumps(JINJA)}": "a settings file",
    f"{{'template': {JINJA!r}}}": "a settings file",
    f"import x\nt = {JINJA!r}": "part of a program",
    f"t = {JINJA!r}\nprint(t)": "part of a program",
    f"t = f{JINJA!r}": "part of a program",
    f"t = '''\\x41{JINJA}'''": "part of a program",
    f"const t = `{JINJA}`;": "part of a program",
    f'("""{JINJA}""")': "part of a program",
    f"llama-server --chat-template '{JINJA}'": "part of a program",
    f"<!DOCTYPE html><pre>{html.escape(JINJA, quote=False)}</pre>": "a saved web page",
    f'<html><script>x = {{"chat_template": {json.dumps(JINJA)}}}</script>': "a saved web page",
    f"Use this:\n```jinja\n{JINJA}\n```": "Markdown",
    f"```\n{JINJA}\n```\nEnjoy": "Markdown",
}


def baton(*arguments):
    command = [BUILD / "baton", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, input="")


def assert_chatml(server):
    assert server.ask("/apply-template", messages=TURNS)["prompt"] == CHATML
    plain = [*TURNS[:2], *user("x" * len("<|im_end|>"))]
    counts = [server.ask("/v1/fit", messages=each)["prompt_tokens"] for each in (TURNS, plain)]
    assert counts[0] == counts[1] < len(CHATML) / 2


@pytest.mark.parametrize("form", READABLE)
def test_a_file_that_can_be_read(tiny_model, tmp_path, form):
    (tmp_path / "file").write_bytes(READABLE[form].encode())
    with Server(tiny_model, "-c", 256, "--chat-template-file", tmp_path / "file") as server:
        assert_chatml(server)
        if form == "tokenizer_config.json":
            prompt = server.ask("/apply-template", messages=TURNS, tools=[tool("tide")])["prompt"]
            assert prompt.startswith("\ntide!<|im_start|>") and prompt.endswith("assistant\n")


@pytest.mark.parametrize("form", ["name", "go", "typed in a shell"])
def test_the_same_in_a_flag_which_beats_a_variable(tiny_model, form):
    text = READABLE[form].strip() if form == "name" else READABLE[form]
    variable = {"LLAMA_ARG_CHAT_TEMPLATE_FILE": "absent"}
    with Server(tiny_model, "-c", 256, "--chat-template", text, env=variable) as server:
        assert_chatml(server)


@pytest.mark.parametrize("text", UNREADABLE, ids=lambda text: text[:40])
def test_any_other_is_refused_before_the_model_is_looked_for(tmp_path, text):
    (tmp_path / "file").write_text(text)
    flag = ["--chat-template-file", tmp_path / "file"]
    for command in (["serve", "absent.gguf", "--port", 0], ["run", "absent.gguf", "x"]):
        result = baton(*command, *flag)
        assert result.returncode == 1 and UNREADABLE[text] in result.stderr


@pytest.mark.parametrize(
    "lead",
    [
        'USER: "',
        "<PRE> ",
        "Fill in this template: ",
        "Hello\nTemplate for ",
        "SELECT a\nFROM b\n",
        "Answer so:\n```\n1 + 1 = 2\n```\n",
        "{{ '' }}chat_template: |\n",
    ],
)
def test_a_templates_own_text_is_not_taken_for_a_wrapper(tiny_model, lead):
    source = lead + "{{ messages[0].content }}"
    with Server(tiny_model, "-c", 256, "--chat-template", source) as server:
        prompt = server.ask("/apply-template", messages=user("x"))["prompt"]
    assert prompt == lead.replace("{{ '' }}", "") + "x"


def test_a_template_for_no_model_is_refused(tmp_path):
    result = baton("serve", "--models-dir", tmp_path, "--port", 0, "--chat-template", "chatml")
    assert result.returncode == 1 and "first MODEL" in result.stderr


def embedding(folder, source):
    return tiny_models.write_gguf(folder / "m.gguf", metadata={"tokenizer.chat_template": source})


@pytest.mark.parametrize("source", ["chatml", GO])
def test_a_models_own_may_be_a_name_or_in_go(tmp_path, source):
    with Server(embedding(tmp_path, source)) as server:
        assert_chatml(server)


@pytest.mark.parametrize("source", ["USER: {prompt}", "rwkv-world"])
def test_a_models_own_that_drops_the_message_is_never_used(tmp_path, source):
    model = embedding(tmp_path, source)
    with Server(model) as server:
        reply = server.post(CHAT, {"messages": user("x")})
        assert reply.status == 400 and "does not show" in reply.json["error"]["message"]
        assert server.ask(COMPLETE, prompt="x", max_tokens=1)["choices"]
    result = baton("run", model, "x", "--no-disk-cache")
    assert (result.returncode, result.stdout) == (1, "") and "does not show" in result.stderr


def chat_of(roles):
    """Each text is the role's initial, so that a lost one is still in the prompt."""
    names = {"s": "system", "u": "user", "a": "assistant"}
    return [{"role": names[role], "content": role} for role in roles]


def loop(over, field="content"):
    return f"{{% for m in {over} %}}<{{{{ m.{field} }}}}>{{% endfor %}}"


EARLIER = "drop an earlier message, whose role is "
FORGETFUL = [
    ("<{{ messages[0].content }}>", {"su": "<s\n\nu>"}, "uau", "drop the latest"),
    (
        "<{{ messages[-1].content }}>",
        {"su": "<s\n\nu>", "uu": "<u\n\nu>"},
        "uau",
        EARLIER + "assistant",
    ),
    (loop("messages if m.role in ['user', 'bot']"), {"uu": "<u><u>"}, "uau", EARLIER + "assistant"),
    (loop("messages if m.role != 'assistant'"), {}, "sua", "drop the latest"),
    (loop("messages[-3:]"), {"suau": "<s\n\nu><a><u>"}, "uauau", EARLIER + "assistant"),
    (loop("messages[-3:]", "content[0].text"), {"uau": "<u><a><u>"}, "uauau", EARLIER),
    (loop("messages[-99:]"), {"ua" * 49 + "u": "<u><a>" * 49 + "<u>"}, "ua" * 50 + "u", EARLIER),
    ("{{ needed.strip() }}" + loop("messages[-1:]"), {}, "uau", EARLIER),
    (
        '{{ range .Messages }}{{ if eq .Role "user" }}<{{ .Content }}>{{ end }}{{ end }}',
        {},
        "uau",
        EARLIER,
    ),
]


@pytest.mark.parametrize(("source", "shown", "lost", "words"), FORGETFUL, ids=range(len(FORGETFUL)))
def test_a_conversation_that_would_lose_text_is_refused(tmp_path, source, shown, lost, words):
    inputs = {"chat_template_kwargs": {"needed": ""}, "continue_final_message": False}
    with Reader(tmp_path, source) as reader:
        for roles, prompt in (shown | {"u": "<u>"}).items():
            assert reader.prompt(chat_of(roles), **inputs) == prompt
        assert words in reader.run(messages=chat_of(lost), **inputs)["error"]


@pytest.mark.parametrize(
    ("over", "roles", "prompt"),
    [
        ("messages if m.role != 'system' or messages | length < 3", "suau", "<s\n\nu><a><u>"),
        ("messages[(messages[0].role == 'assistant') | int:]", "au", "<><a><u>"),
    ],
)
def test_a_message_that_would_be_lost_is_moved_if_that_helps(tmp_path, over, roles, prompt):
    with Reader(tmp_path, loop(over)) as reader:
        assert reader.prompt(chat_of(roles)) == prompt


def test_a_result_that_would_be_lost_becomes_the_users_text(tmp_path):
    source = "{% for m in messages if m.role != 'tool' %}{{ m | tojson }}{% endfor %}"
    calling = {"role": "assistant", "tool_calls": [call("tide", "{}")]}
    with Reader(tmp_path, source) as reader:
        result = reader.run(messages=[*user("x"), calling, {"role": "tool", "content": "y"}])
        assert '"user", "content": "<tool_response>\\ny\\n' in result["prompt"]


def test_reasoning_may_be_dropped(tmp_path):
    thought = {"role": "assistant", "content": "<think>Hm</think>a", "reasoning_content": "Hm"}
    with Reader(tmp_path, loop("messages[-3:]", "content.split('</think>')[-1]")) as reader:
        assert reader.prompt([*user("u"), thought, *user("u")]) == "<u><a><u>"


def test_a_template_that_takes_only_parts_is_probed_too(tmp_path):
    source = "{% for m in messages if m.role != 'system' %}{{ m.content[0].text }};{% endfor %}"
    with Reader(tmp_path, source) as reader:
        assert reader.prompt([{"role": "system", "content": "S"}, *user("U")]) == "S\n\nU;"


def as_chat(body):
    text = json.dumps(body["messages"]).replace('"thinking"', '"reasoning"')
    messages = json.loads(text.replace('"tool_name"', '"name"'))
    return {"messages": messages, "tools": body.get("tools"), "enable_thinking": body.get("think")}


@pytest.mark.parametrize("name", go_templates.TEMPLATES)
def test_a_go_template_renders_as_in_ollama(tmp_path, name):
    with Reader(tmp_path, go_templates.TEMPLATES[name]) as reader:
        for chat in (chat for template, chat in go_templates.pairs() if template == name):
            assert reader.prompt(**as_chat(go_templates.CHATS[chat])) == RECORDED[f"{name} {chat}"]


def test_a_go_templates_calls_and_reasoning_are_understood(tmp_path):
    tools = [tool("tide", port={"type": "string"})]
    reply = '<think>Hm</think><tool_call>\n{"name": "tide", "arguments": {"port": "Cork"}}\n'
    with Reader(tmp_path, go_templates.HERMES) as reader:
        assert reader.run(tools=tools)["format"] == "hermes"
        heard = reader.hear(reply + "</tool_call>", tools=tools)
        assert (heard.reasoning, heard.calls) == ("Hm", [("tide", {"port": "Cork"})])
        # The template shows a message's text or its calls, and never both.
        both = {
            "role": "assistant",
            "content": "Wait",
            "tool_calls": [call("tide", '{"a": "Sea"}')],
        }
        prompt = reader.prompt([*user("x"), both, {"role": "tool", "content": "y"}], tools=tools)
        assert "Wait" in prompt and "Sea" in prompt
        assert "add_generation_prompt" in reader.run(add_generation_prompt=False)["error"]


def test_a_go_templates_dates(tmp_path):
    with Reader(tmp_path, "{{ currentDate }} {{ yesterdayDate }} {{ .Prompt }}") as reader:
        before = date.today()
        prompt = reader.prompt(user("x"))
    assert prompt in [f"{day} {day - timedelta(1)} x" for day in (before, date.today())]

"""Templates with tools, tiny models that have their tokens, and a reader of scripted replies."""

import json
import os
import re
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

from support.models import converter, tiny_models
from support.paths import BUILD
from support.serving import user

CORPUS = os.environ.get("BATON_CORPUS")
# By the start of its name, the format of each published template. The others get the generic one.
CORPUS_FORMATS = {
    "ByteDance-Seed": "seed",
    "Cohere2MoE": "command",
    "CohereForAI-c4ai-command-r7b": "command",
    "GLM": "glm",
    "HuggingFaceTB-SmolLM3": "generic",
    "Kimi-K2": "kimi",
    "LFM2": "lfm",
    "LFM3": "qwen-xml",
    "Mistral-Small-3.2": "mistral-id",
    "NVIDIA-Nemotron-3": "qwen-xml",
    "NousResearch-Hermes": "hermes",
    "Qwen-Qwen": "hermes",
    "Qwen3": "qwen-xml",
    "Reka-Edge": "hermes",
    "StepFun": "qwen-xml",
    "deepseek-ai-DeepSeek-R1": "deepseek-r1",
    "deepseek-ai-DeepSeek-V3.2": "deepseek-v3.2",
    "deepseek-ai-DeepSeek-V4": "deepseek-v4",
    "google-gemma-4": "gemma",
    "ibm-granite-granite-3": "granite",
    "ibm-granite-granite-4": "hermes",
    "llama-cpp-deepseek-r1": "deepseek-r1",
    "meta-llama": "llama3",
    "mistralai-Ministral": "mistral",
    "mistralai-Mistral-Nemo": "mistral-list",
    "moonshotai-Kimi": "kimi",
    "muse-glimmer": "muse",
    "thinkingmachines": "inkling",
    "openai-gpt-oss": "harmony",
    "unsloth-mistral-Devstral": "mistral",
}


# Of llama.cpp's own, which lie beside its converter, those of families that the corpus lacks.
NEWER = [
    *("HuggingFaceTB-SmolLM3-3B", "LFM2.5-8B-A1B", "LFM3"),
    *("deepseek-ai-DeepSeek-V4-Flash-0731", "ibm-granite-granite-4.0", "muse-glimmer"),
    "thinkingmachines-Inkling-2-Small",
]


def published_paths():
    paths = sorted(Path(CORPUS, "templates").glob("*.jinja")) if CORPUS else []
    if converter.is_present():
        folder = Path(converter.script()).parent / "models" / "templates"
        paths += [folder / f"{name}.jinja" for name in NEWER]
    return paths


def chat_template(call, before="", between="", after="", prompt="", thinks=False):
    """ChatML around calls in some format. `call` sees `name` and `arguments`."""
    thought = "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n"
    return (
        "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n"
        + (thought + "{% endif %}" if thinks else "")
        + "{{ m.content }}{% if m.tool_calls %}" + before + "{% for c in m.tool_calls %}"
        "{% set name = c.function.name %}{% set arguments = c.function.arguments %}"
        "{% if not loop.first %}" + between + "{% endif %}" + call + "{% endfor %}" + after
        + "{% endif %}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n" + prompt + "{% endif %}"
    )  # fmt: skip


def members(before, between, after):
    value = "{{ value if value is string else value | tojson }}"
    return f"{{% for key, value in arguments.items() %}}{before}{{{{ key }}}}{between}{value}{after}{{% endfor %}}"  # noqa: E501


HERMES = '<tool_call>\n{"name": "{{ name }}", "arguments": {{ arguments | tojson }}}\n</tool_call>'
SWITCH = "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
ESCAPED = """{% macro spell(x) %}{% if x is string %}<escape>{{ x }}<escape>{% elif x is mapping %}\
{{ '{' }}{% for k, v in x | dictsort %}{{ k }}:{{ spell(v) }}{{ '' if loop.last else ',' }}\
{% endfor %}{{ '}' }}{% elif x is sequence %}[{% for v in x %}{{ spell(v) }}\
{{ '' if loop.last else ',' }}{% endfor %}]{% else %}{{ x | tojson }}{% endif %}{% endmacro %}"""
# One for each syntax, and for each format that the published ones lack.
OWN = {
    "hermes": chat_template(HERMES, between="{{ '\n' }}", prompt=SWITCH, thinks=True),
    "qwen-xml": chat_template(
        "<tool_call>\n<function={{ name }}>\n"
        + members("<parameter=", ">\n", "\n</parameter>\n")
        + "</function>\n</tool_call>",
        prompt="<think>\n",
        thinks=True,
    ),
    "glm-lines": chat_template(
        "<tool_call>{{ name }}\n"
        + members("<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>\n")
        + "</tool_call>"
    ),
    "deepseek-v3.1": chat_template(
        "<｜tool▁call▁begin｜>{{ name }}<｜tool▁sep｜>{{ arguments | tojson }}<｜tool▁call▁end｜>",
        before="<｜tool▁calls▁begin｜>",
        after="<｜tool▁calls▁end｜>",
    ),
    "function-gemma": ESCAPED
    + chat_template(
        "<start_function_call>call:{{ name }}{{ spell(arguments) }}<end_function_call>"
    ),
    "llama3": chat_template('{"name": "{{ name }}", "parameters": {{ arguments | tojson }}}'),
    "lfm": chat_template(
        "{{ name }}({% for key, value in arguments.items() %}{{ '' if loop.first else ', ' }}"
        "{{ key }}={{ value if value is boolean else value | tojson }}{% endfor %})",
        before="<|tool_call_start|>[",
        between=", ",
        after="]<|tool_call_end|>",
    ),
    "generic": tiny_models.TEMPLATE,
}


@dataclass
class Template:
    name: str
    source: str
    format: str


def all_templates():
    found = [Template(f"own-{name}", source, name) for name, source in OWN.items()]
    for path in published_paths():
        names = [name for start, name in CORPUS_FORMATS.items() if path.stem.startswith(start)]
        found.append(Template(path.stem, path.read_text(), names[0] if names else "generic"))
    return found


MARKER = re.compile(
    r"<\|[\w\"]+\|?>|<\w+\|>|<｜[^｜]+｜>|｜DSML｜|\[/?[A-Z_]{4,}\]|<escape>|<sep>"
    r"|</?(?:seed:\w+|think|tool_call|arg_key|arg_value|\w+_function_call|\w+_of_turn)>"
)
ENDS = [
    *("<|im_end|>", "<|eot_id|>", "<|call|>", "<|return|>", "<|tool_response>", "<turn|>", "<sep>"),
    *("<｜end▁of▁sentence｜>", "<seed:eos>", "<|END_OF_TURN_TOKEN|>", "<|observation|>"),
    *("<|eot|>", "<|end_of_text|>", "<|content_model_end_sampling|>"),
]


def write_model(folder, source, kind="control"):
    """Token N is byte N. The template's markers are "control" tokens, "added" ones or "text"."""
    spelt = sorted({*MARKER.findall(source), "<|python_tag|>", "<|constrain|>"})
    markers = [text for text in spelt if text not in tiny_models.CONTROL]
    markers = [text for text in markers if kind != "text" or text in ENDS]
    bytes_ = tiny_models.byte_alphabet()
    tiny_models.write_folder(folder, vocab_size=384, max_position_embeddings=1 << 15)
    tokenizer = tiny_models.tokenizer_json()
    tokenizer["model"] |= {"vocab": {text: at for at, text in enumerate(bytes_)}, "merges": []}
    model = tokenizer["added_tokens"][0]
    spare = [f"<spare {at}>" for at in range(len(bytes_), tiny_models.END_OF_TEXT)]
    tokenizer["added_tokens"] = [
        model | {"id": at, "content": text, "special": kind != "added" or text not in markers}
        for at, text in enumerate([*spare, *tiny_models.CONTROL, *markers], len(bytes_))
    ]
    tiny_models.write_json(folder / "tokenizer.json", tokenizer)
    (folder / "template.jinja").write_text(source)
    return folder


def tool(name, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {
        "type": "function",
        "function": {"name": name, "description": "x", "parameters": schema},
    }


def call(name, arguments, id_="call00001"):
    return {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}


@dataclass
class Heard:
    """A reply's events, joined. Only calls that ended are in `calls`."""

    text: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)
    started: int = 0
    finish: str = field(default="", compare=False)

    @classmethod
    def of(cls, events):
        heard, name, arguments = cls(), None, ""
        for kind, text in events:
            if kind == "call":
                name, arguments, heard.started = text, "", heard.started + 1
            elif kind == "arguments":
                arguments += text
            elif kind == "end":
                heard.calls.append((name, json.loads(arguments)))
            else:
                setattr(heard, kind, getattr(heard, kind) + text)
        return heard


class Reader:
    """The driver, running for the length of a `with` block."""

    def __init__(self, folder, source, kind="control"):
        self.command = [BUILD / "tests" / "chat_reply", write_model(folder, source, kind), source]

    def __enter__(self):
        self.process = subprocess.Popen(self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return self

    def __exit__(self, *failure):
        self.process.communicate()
        assert self.process.returncode == 0

    def run(self, reply="", **body):
        return self.send({"messages": user("Go"), "stream": True, "reply": reply} | body)

    def send(self, request):
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())

    def prompt(self, messages, **body):
        result = self.run(messages=messages, **body)
        assert "error" not in result, result["error"]
        return result["prompt"]

    def hear(self, reply, allowed=True, withheld=0, **body):
        """The same whether it comes token by token or in any other pieces. `allowed` is what the
        grammar must say of it, or None. The pieces go to the parser alone, which also starts the
        `withheld` calls."""
        result = self.run(reply, **body)
        assert "error" not in result, result["error"]
        heard = Heard.of(result["events"])
        if "stop" not in body and "quoted" not in body and body.get("stream", True):
            parsed = replace(heard, started=heard.started + withheld)
            assert [Heard.of(events) for events in result["cuttings"]] == [parsed] * 8
        assert allowed is None or result["allowed"] == allowed, (reply, result["grammar"])
        return heard

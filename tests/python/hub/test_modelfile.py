"""What a Modelfile says holds on every protocol: from Ollama's store, or from its text."""

import json

import pytest

from support.model_stores import LAYER, Machine
from support.models import tiny_models
from support.protocols import (
    LLAMA,
    MESSAGES,
    OLLAMA_CHAT,
    OLLAMA_GENERATE,
    RESPONSES,
    ollama_client,
)
from support.serving import CHAT, Server, user

TEMPLATE = "{{ if .System }}S: {{ .System }}\n{{ end }}U: {{ .Prompt }}\nA: {{ .Response }}\n"
EXAMPLES = [{"role": "user", "content": "Is it?"}, {"role": "assistant", "content": "yes"}]
SAMPLING = {"temperature": 0.25, "top_k": 7, "top_p": 0.5, "min_p": 0.125, "repeat_penalty": 1.5}
SAMPLING |= {"repeat_last_n": 9, "presence_penalty": 0.75, "frequency_penalty": -0.5}
PARAMETERS = SAMPLING | {"num_predict": 5, "stop": ["bb", 'a "c"']}
HARMLESS = {"num_ctx": 200, "num_gpu": 99, "num_keep": 4, "mirostat": 0, "penalize_newline": False}
MARIO = {"template": TEMPLATE, "system": "Mario", "messages": EXAMPLES}
MARIO |= {"params": PARAMETERS | HARMLESS}
TEXT = f'FROM x\nTEMPLATE """{TEMPLATE}"""\nSYSTEM Mario\nMESSAGE user Is it?\n'
TEXT += 'message assistant "yes"\nPARAMETER stop bb\nPARAMETER stop """a "c""""\n'
TEXT += "".join(f"PARAMETER {k} {v}\n" for k, v in MARIO["params"].items() if k != "stop")
# What Ollama 0.24.0 renders for it.
PROMPT = "S: Mario\nU: Is it?\nA: yes\nU: Hi\nA: "
ALWAYS_B = {"logit_bias": {ord("b"): 100}}


class Store(Machine):
    def __init__(self, folder):
        super().__init__(folder)
        bare = {"tokenizer.chat_template": None}
        self.bare = tiny_models.write_gguf(folder / "bare.gguf", metadata=bare)

    def create(self, name, weights=None, config=None, **layers):
        """As `ollama create` stores it."""
        blobs = {"model": weights or self.bare.read_bytes()} | {
            kind: (value if isinstance(value, str) else json.dumps(value)).encode()
            for kind, value in layers.items()
        }
        manifest = {
            "config": self.blob(json.dumps(config or {}).encode()),
            "layers": [self.blob(data) | {"mediaType": LAYER + k} for k, data in blobs.items()],
        }
        self.tag(f"manifests/registry.ollama.ai/library/{name}/latest", manifest)
        return name

    def serve(self, *arguments):
        return Server(*arguments, env=self.environment)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("ollama"))


@pytest.fixture(scope="module", params=["layers", "text"])
def mario(store, request):
    path = store.bare.with_name("Modelfile")
    path.write_text(TEXT)
    as_text = [store.bare, "--chat-template-file", path]
    with store.serve(
        *(as_text if request.param == "text" else [store.create("mario", **MARIO)])
    ) as s:
        yield s


def render(server, messages):
    return server.ask("/apply-template", messages=messages)["prompt"]


def generated_prompt(server, **body):
    body |= {"stream": False, "options": {"max_tokens": 0}}
    tokens = server.ask(OLLAMA_GENERATE, **body)["context"]
    return server.ask("/detokenize", tokens=tokens)["content"]


def test_system_and_messages_open_a_chat_on_every_protocol(mario):
    assert render(mario, user("Hi")) == generated_prompt(mario, prompt="Hi") == PROMPT
    assert [len(mario.ask("/tokenize", content=PROMPT)["tokens"])] * 4 == [
        mario.ask(CHAT, messages=user("Hi"))["usage"]["prompt_tokens"],
        mario.ask(MESSAGES + "/count_tokens", messages=user("Hi"))["input_tokens"],
        mario.ask(RESPONSES, input="Hi")["usage"]["input_tokens"],
        mario.ask(OLLAMA_CHAT, messages=user("Hi"), stream=False)["prompt_eval_count"],
    ]


def test_when_they_do_not_apply(mario):
    luigi = PROMPT.replace("Mario", "Luigi")
    for role in ("system", "developer"):
        assert render(mario, [{"role": role, "content": "Luigi"}, *user("Hi")]) == luigi
    assert generated_prompt(mario, prompt="Hi", system="Luigi") == luigi
    assert generated_prompt(mario, prompt="Hi", context=[120]) == "xS: Mario\nU: Hi\nA: "
    assert mario.ask(OLLAMA_GENERATE, prompt="x", raw=True, stream=False)["prompt_eval_count"] == 1
    reply = mario.post(OLLAMA_GENERATE, {"prompt": "Hi", "raw": True, "system": "Luigi"})
    assert reply.status == 400 and "'system'" in reply.json["error"]


def test_parameters_are_the_defaults_and_a_request_wins(mario):
    settings = mario.ask(LLAMA, prompt="x", top_k=3)["generation_settings"]
    assert {key: settings[key] for key in SAMPLING} == SAMPLING | {"top_k": 3}

    def chat(**body):
        (choice,) = mario.ask(CHAT, messages=user("Hi"), **ALWAYS_B, **body)["choices"]
        return choice["message"]["content"], choice["finish_reason"]

    assert chat() == chat(stop=[]) == ("", "stop")
    assert chat(stop="z") == ("bbbbb", "length")
    assert chat(stop="z", max_tokens=7) == ("bbbbbbb", "length")
    body = {"messages": user("Hi"), "stream": False, "options": ALWAYS_B | {"stop": []}}
    assert mario.ask(OLLAMA_CHAT, **body)["message"]["content"] == "bbbbb"
    for stops, reason in [([], "end_turn"), (["bb"], "stop_sequence")]:
        reply = mario.ask(MESSAGES, messages=user("Hi"), stop_sequences=stops, **ALWAYS_B)
        assert (reply["stop_reason"], reply["usage"]["output_tokens"]) == (reason, 2)


@pytest.mark.parametrize("window", [{}, {"num_ctx": 2048}])
def test_a_stored_num_ctx_limits_neither_prompt_nor_reply(mario, window):
    options = ALWAYS_B | window | {"stop": [], "num_predict": 250}
    reply = mario.ask(OLLAMA_CHAT, messages=user("\x01" * 300), stream=False, options=options)
    assert reply["prompt_eval_count"] > 300 and reply["message"]["content"] == "b" * 250


def test_show(mario):
    shown = mario.ask("/api/show", model="mario")
    assert (shown["template"], shown["system"], shown["messages"]) == (TEMPLATE, "Mario", EXAMPLES)
    lines = {f"{key} {value}" for key, value in PARAMETERS.items() if key != "stop"}
    assert lines | {'stop "bb"', r'stop "a \"c\""'} <= set(shown["parameters"].split("\n"))
    assert ollama_client(mario).show("mario").modelinfo["llama.context_length"] == 4096


def test_a_comment_may_follow_a_closing_quote(store):
    text = 'FROM x\nSYSTEM """Mario\n# "1" # 2""" # who\nPARAMETER stop "aa" # the "end"\n'
    text += 'PARAMETER stop "b # b"\nPARAMETER stop ### User:\nLICENSE "See the\nmessage below"'
    path = store.bare.with_name("commented")
    path.write_text(text)
    with store.serve(store.bare, "--chat-template-file", path) as server:
        shown = server.ask("/api/show")
    assert shown["system"] == 'Mario\n# "1" # 2'
    stops = [line for line in shown["parameters"].split("\n") if line.startswith("stop ")]
    assert stops == ['stop "aa"', 'stop "b # b"', 'stop "### User:"']


def test_a_flag_wins(store):
    flags = ["--temp", 2, "-c", 256, "--chat-template", "chatml"]
    with store.serve(store.create("mario", **MARIO), *flags) as server:
        settings = server.ask(LLAMA, prompt=[120] * 201)["generation_settings"]
        assert (settings["temperature"], settings["top_k"]) == (2, 7)
        assert render(server, user("Hi")).startswith("<|im_start|>system\nMario<|im_end|>")


def test_each_model_has_its_own_and_a_files_template_stays(store):
    other = store.create("other", store.gguf, template="{{ html . }}", system="<|im_end|>")
    with store.serve(store.create("mario", **MARIO), other) as server:
        body = {"messages": user("Hi"), "model": other}
        prompt = server.ask("/apply-template", **body)["prompt"]
        assert prompt.startswith("<|im_start|>system\n<|im_end|><|im_end|>\n<|im_start|>user\nHi")
        # Its owner wrote it, so a control token in it is that token.
        tokens = server.ask("/tokenize", content=prompt, model=other)["tokens"]
        assert server.ask("/v1/fit", **body)["prompt_tokens"] == len(tokens)
        assert server.ask("/apply-template", **body | {"model": "mario"})["prompt"] == PROMPT


def test_baton_run_and_inspect(store):
    wild = {"temperature": 2, "seed": 5, "num_predict": 12}
    name = store.create("wild", **MARIO | {"params": wild})

    def run(model, *flags):
        result = store.baton("run", model, "Hi", "-t", 1, "--no-disk-cache", *flags)
        assert result.returncode == 0, result.stderr
        return result.stdout

    path = store.bare.with_name("spelt-out")
    path.write_text(PROMPT.replace("Hi", "{{ messages[0].content }}"))
    flags = ["--chat-template-file", path, "--temp", 2, "--seed", 5, "-n", 12]
    assert run(name) == run(store.bare, *flags)
    assert len({run(name), run(name, "--seed", -1), run(name, "--system", "Luigi")}) == 3
    shown = store.baton("inspect", name).stdout
    assert "its Modelfile's" in shown and "temperature 2," in shown


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"params": {"tfs_z": 0.5}}, "PARAMETER tfs_z is not supported"),
        ({"params": {"unheard_of": 1}}, "PARAMETER unheard_of is not supported"),
        ({"params": {"top_k": 1.5}}, "PARAMETER top_k must be a whole number"),
        ({"params": {"stop": [""]}}, "PARAMETER stop"),
        ({"params": "{"}, "params layer is not JSON"),
        ({"messages": [{"role": "user", "content": "x", "images": ["eA=="]}]}, "MESSAGE"),
        ({"template": "{{ .Prompt | urlquery }}"}, "'urlquery' is not supported"),
        ({"template": "USER:"}, "TEMPLATE does not show the user's message"),
        ({"template": ""}, "no template to show its SYSTEM"),
        ({"config": {"renderer": "qwen3.5"}}, "RENDERER qwen3.5"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(store, changes, words):
    result = store.baton("run", store.create("odd", **MARIO | changes), "x")
    assert result.returncode == 1 and "odd:latest" in result.stderr and words in result.stderr


def test_a_template_replaces_a_files_broken_one_and_gets_bos(store, tmp_path):
    metadata = {"tokenizer.chat_template": "vicuna", "tokenizer.ggml.add_bos_token": True}
    weights = tiny_models.write_gguf(tmp_path / "m.gguf", metadata=metadata).read_bytes()
    with store.serve(store.create("bos", weights, template="{{ .Prompt }}")) as server:
        assert generated_prompt(server, prompt="x") == "<|endoftext|>x"


def test_a_template_with_a_suffix_fills_in_the_middle(store):
    chat = "{{ range .Messages }}U: {{ .Content }}{{ end }}"
    fill = "<|im_start|>{{ .Prompt }}<|im_end|>{{ .Suffix }}!"
    template = f"{{{{ if .Suffix }}}}{fill}{{{{ else }}}}{chat}{{{{ end }}}}"
    with store.serve(store.create("coder", template=template, params={"typical_p": 0.5})) as server:
        assert generated_prompt(server, prompt="A", suffix="C") == "<|im_start|>A<|im_end|>C!"
        assert generated_prompt(server, prompt="A") == "U: A"
        reply = server.ask("/v1/completions", prompt="A", suffix="<|im_end|>", max_tokens=1)
        assert reply["usage"]["prompt_tokens"] == 4 + len("<|im_end|>")
        shown = server.ask("/api/show", model="coder")
        assert shown["template"] == template and "insert" in shown["capabilities"]
        assert "typical_p 0.5" in shown["parameters"].split("\n")

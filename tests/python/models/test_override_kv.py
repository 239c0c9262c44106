"""--override-kv gives what a file with those values would give."""

import subprocess

import pytest

from support.models import tiny_models
from support.paths import BUILD
from support.serving import COMPLETE, Server, wait_for

VALUES = {
    "llama.rope.freq_base": ("float", 123.4),
    "llama.context_length": ("int", 96),
    "tokenizer.ggml.add_bos_token": ("bool", True),
    "tokenizer.chat_template": ("str", "{{ messages[0].content }}:="),
}


def observe(model, *flags):
    with Server(model, *flags) as server:
        ask = {"prompt": "ebb and flow", "max_tokens": 4, "logprobs": 3, "temperature": 0}
        props = server.get("/props").json
        assert props["model_path"] == model.name
        context = props["default_generation_settings"]["n_ctx"]
        return server.ask(COMPLETE, **ask)["choices"], context, props["chat_template"]


def test_each_type_is_as_in_a_file_also_in_stages(tmp_path):
    plain = tiny_models.write_gguf(tmp_path / "plain.gguf", metadata={"llama.rope.freq_base": None})
    metadata = {key: value for key, (_, value) in VALUES.items()}
    expected = observe(tiny_models.write_gguf(tmp_path / "edited.gguf", metadata=metadata))
    first, *rest = (f"{key}={kind}:{str(value).lower()}" for key, (kind, value) in VALUES.items())
    flags = ["--override-kv", first, "--override-kv", ",".join(rest)]
    assert observe(plain, *flags) == observe(plain, *flags, "--stages", 2) == expected
    assert all(a != b for a, b in zip(observe(plain), expected, strict=True))


def test_it_enters_the_fingerprint_and_one_for_another_family_warns(tmp_path):
    def fingerprint(base):
        flag = f"llama.rope.freq_base=float:{base},gemma3.context_length=int:8"
        with Server(model, "--override-kv", flag) as server:
            assert "gemma3.context_length=int:8 has no effect" in server.log
            assert server.log.count("has no effect") == 1
            ask = {"prompt": "a", "max_tokens": 1}
            return wait_for(lambda: server.ask(COMPLETE, **ask)["system_fingerprint"])

    model = tiny_models.write_gguf(tmp_path / "plain.gguf")
    assert fingerprint(100) == fingerprint(100) != fingerprint(200)


@pytest.mark.parametrize(
    "value, why",
    [
        *((text, "KEY=TYPE:VALUE") for text in ["a", "=int:1", "a=1", "a=int:", "a=int:1.5"]),
        *((text, "KEY=TYPE:VALUE") for text in ["a=bool:1", "a=float:nan", "a=int:" + "9" * 30]),
        ("llama.context_length=str:8", "another type"),
        ("a=str:" + "a" * 2000, "bytes in all"),
    ],
)
def test_a_bad_one_is_refused(tmp_path, value, why):
    command = [BUILD / "baton", "inspect", tiny_models.write_gguf(tmp_path / "plain.gguf")]
    done = subprocess.run([*command, "--override-kv", value], capture_output=True, text=True)
    assert done.returncode != 0 and why in done.stderr


def test_safetensors_take_none(tiny_model):
    command = [BUILD / "baton", "inspect", tiny_model, "--override-kv", "a=int:1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode != 0 and "config.json" in done.stderr

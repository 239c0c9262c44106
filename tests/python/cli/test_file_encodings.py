"""Text as editors and shells save it gives the clean text's result, or a message that says why."""

import gzip
import json
import shutil
import ssl

import pytest

from support.certificates import make_identity
from support.command import baton
from support.image_requests import FIRST, question
from support.models import tiny_encoders, tiny_models, vision_models
from support.serving import CHAT, COMPLETE, Server, user

HARMLESS = {
    "windows": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "old-mac": lambda text: text.replace("\n", "\r").encode(),
}
WIDE = ["utf-16", "utf-16-le", "utf-16-be", "utf-32"]
SAMPLED = {"seed": 1, "max_tokens": 12, "logprobs": True}
harmless = pytest.mark.parametrize("save", HARMLESS.values(), ids=HARMLESS)


def write_chat(folder):
    tiny_models.write_folder(folder, shards=2, version=5)
    tiny_models.write_json(folder / "generation_config.json", {"top_k": 5, "eos_token_id": [7]})
    tiny_models.write_json(folder / "special_tokens_map.json", {"eos_token": "<|im_end|>"})
    return folder


# How to write each kind of model, and what to ask it.
MODELS = {
    "chat": (write_chat, CHAT, SAMPLED | {"messages": user("Hi")}),
    "embedder": (
        lambda folder: tiny_encoders.write_folder(folder, "bert-dense"),
        "/v1/embeddings",
        {"input": "kelp"},
    ),
    "vision": (
        lambda folder: vision_models.write_folder(folder, "smolvlm"),
        CHAT,
        SAMPLED | {"messages": question(FIRST)},
    ),
}


def text_files(folder):
    return sorted(path for path in folder.rglob("*") if path.suffix in (".json", ".jinja"))


def laid_out(path):
    """On many lines, and with characters in place of their escapes."""
    text = path.read_text(encoding="utf-8")
    is_json = path.suffix == ".json"
    return json.dumps(json.loads(text), indent="\t", ensure_ascii=False) if is_json else text


def answer(folder, path, body):
    with Server(folder, "-c", 1024) as server:
        reply = server.ask(path, **body)
    return reply.get("choices") or reply["data"], reply["usage"]


@pytest.mark.parametrize("kind", MODELS)
def test_every_text_file_of_a_model(tmp_path, kind):
    write, path, body = MODELS[kind]
    clean = write(tmp_path / "clean")
    expected = answer(clean, path, body)
    for name, save in HARMLESS.items():
        folder = shutil.copytree(clean, tmp_path / f"{name} é")
        for file in text_files(folder):
            file.write_bytes(save(laid_out(file)))
        assert answer(folder, path, body) == expected

    for file in text_files(clean):
        kept = file.read_bytes()
        file.write_text(laid_out(file), encoding="utf-16-le")
        done = baton("inspect", "-v", clean)
        assert any(f"{file}: " in line and "UTF-16" in line for line in done.stderr.splitlines())
        # A model whose eyes cannot be read still serves text.
        assert done.returncode == (file.name != "preprocessor_config.json")
        assert "images " not in done.stdout
        file.write_bytes(kept)
    assert json.loads(baton("inspect", "--json", clean).stdout)["reads_images"] == (
        kind == "vision"
    )


@harmless
def test_requests(tiny_server, save):
    body = SAMPLED | {"messages": user("Crème\nbrûlée")}
    reply = tiny_server.post(CHAT, save(json.dumps(body, indent=2, ensure_ascii=False) + "\n\n"))
    assert reply.json["choices"] == tiny_server.ask(CHAT, **body)["choices"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        *[('{"prompt": "x"}'.encode(name), "UTF-16 or UTF-32") for name in WIDE],
        ('{"prompt": "é"}'.encode("cp1252"), "not UTF-8 (in 'prompt')"),
        (gzip.compress(b'{"prompt": "x"}', mtime=0), "gzip"),
        (b'{\r\n"prompt": "x",\r\n}', "line 3: a comma comes before the closing bracket"),
        (b'{"prompt": ["x", ]}', "a comma comes before"),
        (b'{"prompt": "x" // why\n}', "no comments"),
        (b"'{prompt:x}'", "single quotes"),
        ("{“prompt”: “x”}".encode(), "curly quote"),
        ('{"prompt":\xa0"x"}'.encode(), "no-break space"),
        (b'```json\n{"prompt": "x"}\n```', "Markdown fence"),
        (b'{"prompt": "x", "echo": True}', "spells it true"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_wrong_with_json_is_named(tiny_server, body, cause):
    reply = tiny_server.post(COMPLETE, body)
    assert reply.status == 400 and cause in reply.json["error"]["message"]


@harmless
def test_a_grammars_file_sent_as_a_string(tiny_server, save):
    text = '# Ports\nroot ::= (\n  "at " port\n)\n\nport ::= "Cork"\n'
    reply = tiny_server.ask(COMPLETE, prompt="x", max_tokens=20, grammar=save(text).decode())
    assert reply["choices"][0]["text"] == "at Cork"


@harmless
def test_the_files_that_flags_name(tiny_model, tmp_path, save):
    certificate, key = make_identity(tmp_path, "own")
    trust = ssl.create_default_context(cafile=certificate)
    (tmp_path / "keys").write_bytes(save("first\n# old\nsecond\n"))
    (tmp_path / "template").write_bytes(
        save("{% if true %}\né\n{% endif %}\n{{ messages[0].content }}\n")
    )
    for file in (certificate, key):
        file.write_bytes(save(file.read_text()))
    flags = ["--api-key-file", tmp_path / "keys", "--chat-template-file", tmp_path / "template"]
    flags += ["--ssl-cert-file", certificate, "--ssl-key-file", key]
    with Server(tiny_model, "-c", 256, *flags) as server:
        plain = server.connect
        server.connect = lambda: trust.wrap_socket(plain(), server_hostname="127.0.0.1")
        for word in ("first", "second"):
            body = {"messages": user("x")}
            reply = server.request("POST", "/apply-template", body, f"x-api-key: {word}\r\n")
            assert reply.json == {"prompt": "é\nx"}


@harmless
def test_a_hostfile(tiny_model, tmp_path, save):
    def planned(data):
        (tmp_path / "hosts").write_bytes(data)
        return baton("plan", tiny_model, "-c", 256, "--json", "--hostfile", tmp_path / "hosts")

    text = "localhost memory=1G speed=2 # here\n\nlocalhost memory=1G speed=5\n"
    expected = planned(text.encode()).stdout
    assert planned(save(text)).stdout == expected and len(json.loads(expected)["stages"]) == 2
    assert "hosts:4: 'speed=2,5'" in planned(save(text + "localhost speed=2,5")).stderr


@pytest.mark.parametrize(
    "flag", ["--api-key-file", "--chat-template-file", "--hostfile", "--ssl-cert-file"]
)
def test_a_flags_file_in_a_wide_encoding(tiny_model, tmp_path, flag):
    for encoding in set(WIDE) - {"utf-16"}:  # With its mark, that one is read.
        (tmp_path / "file").write_text("localhost\n", encoding=encoding)
        done = baton("serve", tiny_model, "--port", 0, flag, tmp_path / "file")
        assert done.returncode == 1
        assert f"{flag}: {tmp_path / 'file'}: is UTF-16 or UTF-32" in done.stderr


def test_variables_from_a_file_with_crlf(tiny_model):
    variables = {"LLAMA_ARG_CTX_SIZE": "320\r", "LLAMA_ARG_ALIAS": "pet\r", "LLAMA_ARG_TOP_K": "\r"}
    with Server(tiny_model, env=variables) as server:
        (model,) = server.get("/v1/models").json["data"]
    assert (model["id"], model["max_model_len"]) == ("pet", 320)

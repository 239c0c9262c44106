"""The flags that llama-server's launch scripts use, held against llama.cpp itself."""

import ctypes
import json
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from support.command import baton
from support.models import tiny_models, vision_models
from support.paths import ROOT
from support.serving import CHAT, COMPLETE, Server, user, wait_for

GGML = ROOT / ".ggml/bin"
SCHEMA = {
    "type": "object",
    "properties": {"café": {"const": "crème"}},
    "required": ["café"],
    "additionalProperties": False,
}
GRAMMAR = '# A comment.\nroot ::= "crème" tail\ntail ::= " brûlée"\n'
SAVINGS = {
    "plain": lambda text: text.encode(),
    "Notepad": lambda text: (text + "\n").replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": lambda text: (text + "\n").replace("\n", "\r\n").encode("utf-16"),
}


@pytest.fixture(scope="module")
def llama_server():
    found = shutil.which("llama-server", path=f"{GGML}:{os.environ['PATH']}")
    return Path(found or pytest.skip("ggml is not installed; see `make ggml`")).resolve()


@pytest.fixture(scope="module")
def llama_help(llama_server):
    return subprocess.run([llama_server, "--help"], capture_output=True, text=True).stdout


def test_no_flag_of_llama_server_is_unknown(llama_help):
    rows = re.findall(r"^((?:-[\w.-]+, +)*--?\w[\w.-]*)( \S)?", llama_help, re.M)
    flags = {name: value for names, value in rows for name in re.split(", +", names)}
    assert len(flags) > 300
    wrong = {}
    for name, value in flags.items():
        said = baton("serve", name, "--version").stderr
        is_refused = re.search(r"(is not supported|stays on here): \S", said)
        # A value that is taken for a model, or a model for a value, would go unnoticed.
        agrees = value == " [" or bool(value) == ("needs a value" in said)
        if "unknown flag" in said or not (is_refused or agrees):
            wrong[name] = said
    assert wrong == {}


def test_no_variable_of_llama_server_is_unknown(llama_help):
    names = set(re.findall(r"env: (LLAMA_ARG_\w+)", llama_help))
    assert len(names) > 80
    said = {name: baton("serve", "--version", **{name: "1"}).stderr for name in names}
    assert [name for name in names if "unset it" in said[name]] == []


# ---- Templates by name ----


def llama_prompt(library, name, messages):
    texts = [message[key].encode() for message in messages for key in ("role", "content")]
    chat, prompt = (ctypes.c_char_p * len(texts))(*texts), ctypes.create_string_buffer(4096)
    length = library.llama_chat_apply_template(
        name.encode(), chat, ctypes.c_size_t(len(messages)), True, prompt, len(prompt)
    )
    assert length > 0
    return prompt.raw[:length].decode()


def test_named_templates_render_as_llama_cpps(llama_server, tiny_model):
    library = ctypes.CDLL(llama_server.parents[1] / "lib/libllama.so")
    refusal = baton("serve", "--chat-template", "unheard-of").stderr
    names = re.search("name one of (.*)", refusal)[1].split(", ")
    assert {"chatml", "gemma", "llama2", "llama3", "mistral-v7", "phi3", "zephyr"} < set(names)
    turns = [*user("One?"), {"role": "assistant", "content": "Two. "}, *user(" Three?\n")]
    for name in names:
        with Server(tiny_model, "-c", 256, "--chat-template", name) as server:
            for messages in [turns[:1], turns, [{"role": "system", "content": "Count."}, *turns]]:
                prompt = server.ask("/apply-template", messages=messages)["prompt"]
                assert prompt == llama_prompt(library, name, messages), name


# ---- Replies ----


def answers(server, **fields):
    """Of each protocol."""
    chat = {"messages": user("x"), **fields}
    return {
        server.ask(CHAT, **chat)["choices"][0]["message"]["content"],
        server.ask(COMPLETE, prompt="x", max_tokens=99)["choices"][0]["text"],
        server.ask("/completion", prompt="x")["content"],
        server.ask("/v1/messages", max_tokens=99, **chat)["content"][0]["text"],
        server.ask("/v1/responses", input="x")["output"][0]["content"][0]["text"],
        server.ask("/api/chat", stream=False, **chat)["message"]["content"],
        server.ask("/api/generate", stream=False, prompt="x", raw=True)["response"],
    }


def test_a_default_grammar_binds_every_protocol(tiny_model, tmp_path):
    (tmp_path / "grammar").write_text(GRAMMAR)
    with Server(tiny_model, "-c", 512, "--grammar-file", tmp_path / "grammar") as server:
        assert answers(server) == {"crème brûlée"}
        assert server.ask("/completion", prompt="x", grammar='root ::= "own"')["content"] == "own"


def test_a_default_schema_binds_every_protocol(tiny_model):
    with Server(tiny_model, "-c", 512, "-j", json.dumps(SCHEMA)) as server:
        assert all(json.loads(text) == {"café": "crème"} for text in answers(server))


@pytest.mark.parametrize(
    ("flag", "value"), [("--grammar", "root ::= absent"), ("--json-schema", '{"$ref": "#/absent"}')]
)
def test_a_default_that_cannot_be_enforced_ends_the_start(tiny_model, flag, value):
    done = baton("serve", tiny_model, "--port", 0, "-c", 256, flag, value)
    assert done.returncode == 1 and f"error: {flag}: " in done.stderr


def run(*arguments):
    done = baton("run", *arguments, "-t", 1, "-c", 256, "--temp", 0, "--no-disk-cache")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)
def test_run_reads_files_as_people_save_them(tiny_model, tmp_path, save):
    def saved(name, text):
        (tmp_path / name).write_bytes(save(text))
        return tmp_path / name

    assert run(tiny_model, "x", "--grammar-file", saved("grammar", GRAMMAR)) == "crème brûlée\n"
    schema = saved("schema", json.dumps(SCHEMA, indent=2, ensure_ascii=False))
    assert json.loads(run(tiny_model, "-p", "x", "-jf", schema)) == {"café": "crème"}

    letters = [tiny_model, "--grammar", "root ::= [a-z]{40}"]
    files = ["-sysf", saved("system", "Sois\nbref…"), "-f", saved("prompt", "Où\nça?")]
    answer = run(*letters, *files, "Dis.")
    assert answer == run(*letters, "--system", "Sois\nbref…", "Où\nça?\n\nDis.")
    assert answer != run(*letters, "Dis.")


def test_the_default_length(tiny_model):
    with Server(tiny_model, "-c", 512, "-n", 5) as server:
        for fields, length in [({}, 5), ({"max_tokens": -1}, 5), ({"max_tokens": 9}, 9)]:
            reply = server.ask(CHAT, messages=user("x"), ignore_eos=True, **fields)
            assert reply["usage"]["completion_tokens"] == length


@pytest.mark.parametrize(("flags", "text"), [([], "a"), (["--no-escape"], "a\nb")])
def test_reverse_prompts(tiny_model, flags, text):
    asked = {"prompt": "x", "grammar": r'root ::= "a\nb\\nc;d"'}
    with Server(tiny_model, "-c", 256, "-r", ";", "-r", r"\n", *flags) as server:
        assert server.ask("/completion", **asked)["content"] == text
        assert server.ask("/completion", **asked, stop=["d"])["content"] == "a\nb\\nc;"


def test_the_default_effort(tiny_model):
    flags = ["--chat-template", "{{ messages[0].content }} {{ reasoning_effort }} {{ pet }}"]
    flags += ["--reasoning-effort", "low", "--chat-template-kwargs", '{"pet": "cat"}']
    with Server(tiny_model, "-c", 256, *flags) as server:
        assert server.ask("/apply-template", messages=user("x"))["prompt"] == "x low cat"
        own = server.ask("/apply-template", messages=user("x"), reasoning_effort="high")
        assert own["prompt"] == "x high cat"


# ---- The server ----


def test_aliases_and_tags(tiny_model):
    flags = ["-c", 256, "--alias", "pet, cat", "--tags", "small,quick"]
    with Server(tiny_model, f"other={tiny_model}", *flags) as server:
        first, _ = server.get("/v1/models").json["data"]
        assert (first["aliases"], first["tags"]) == (["pet", "cat"], ["small", "quick"])
        for name, listed in [("pet", "cat"), ("cat", "cat"), ("other", "other")]:
            assert server.get(f"/v1/models/{name}").json["id"] == listed
        assert server.post(COMPLETE, {"model": "pet", "prompt": "x", "max_tokens": 1}).status == 200
        assert server.post(COMPLETE, {"model": "small", "prompt": "x"}).status == 404


def test_a_prefix_moves_the_page_and_every_route(tiny_model):
    with Server(tiny_model, "-c", 256, "--api-prefix", "/a/b/", "--api-key", "key") as server:

        def status(path, key="key"):
            return server.request("GET", path, headers=f"x-api-key: {key}\r\n").status

        assert f"{server.url}/a/b\n" in server.log
        for path in ["/", "/web/main.js", "/health", "/v1/models", "/api/tags", "/metrics"]:
            assert [status(start + path) for start in ["/a/b", "", "/a/bc"]] == [200, 404, 404]
        assert [status(f"/a/b/{path}", "no") for path in ["", "health", "props"]] == [200, 200, 401]
        assert server.get("/a/b").headers["Location"] == "/a/b/"
        assert server.post("/a/b/v1/messages", {}).json["type"] == "error"
        assert not re.search(rb'(src|href)="/', server.get("/a/b/").data)


@pytest.mark.parametrize(
    ("flags", "variables", "statuses"),
    [
        (["--no-webui", "--no-slots"], {}, [404, 404, 501]),
        (["--no-ui"], {"LLAMA_ARG_ENDPOINT_SLOTS": "0"}, [404, 404, 501]),
        (
            ["--slots"],
            {"LLAMA_ARG_NO_WEBUI": "1", "LLAMA_ARG_ENDPOINT_SLOTS": "0"},
            [404, 404, 200],
        ),
        (["--no-webui", "--webui"], {}, [200, 200, 200]),
    ],
)
def test_the_page_and_the_slots_can_be_turned_off(tiny_model, flags, variables, statuses):
    with Server(tiny_model, "-c", 256, *flags, env=variables) as server:
        assert [server.get(path).status for path in ["/", "/web/main.js", "/slots"]] == statuses


def test_several_hosts(tiny_model):
    with Server(tiny_model, "-c", 256, "--host", "127.0.0.1,127.0.0.2") as server:
        assert server.get("/health").status == 200 and "anyone who" not in server.log
        socket.create_connection(("127.0.0.2", server.port)).close()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.3", server.port))
    assert "no Unix socket" in baton("serve", tiny_model, "--host", "a.sock").stderr


def test_the_log_file(tiny_model, tmp_path):
    path = tmp_path / "log"
    with Server(tiny_model, "-c", 256, "--log-file", path, "--log-jsonl") as server:
        server.stop()
        assert path.read_text() == server.log and path.stat().st_mode & 0o077 == 0
        first = [json.loads(line)["message"] for line in server.log.splitlines()]
    done = baton("serve", "absent.gguf", "--port", 0, "--log-file", path, "--log-disable", "-fa")
    assert path.read_text().splitlines()[len(first) :] == done.stderr.splitlines()
    assert len(done.stderr.splitlines()) == 1
    assert baton("serve", "--log-file", tmp_path / "absent/log").returncode == 1


def test_a_model_sleeps_until_it_has_work(tmp_path):
    model = tiny_models.write_folder(tmp_path / "tiny")
    asked = {"prompt": "x", "max_tokens": 8, "temperature": 0, "logprobs": 1}
    with Server(model, "-c", 256, "--sleep-idle-seconds", 0.1) as server:

        def sleep():
            wait_for(lambda: server.get("/props").json["is_sleeping"])

        before = server.ask(COMPLETE, **asked)["choices"]
        sleep()
        for path in ["/health", "/v1/models", "/slots", "/metrics", "/api/tags"]:
            assert server.get(path).status == 200
        assert server.get("/api/ps").json["models"] == []
        metrics = server.get("/metrics").data.decode()
        assert re.search(r"^baton_model_loaded\S* 0$", metrics, re.M)
        assert re.search(r"^baton_generated_tokens_total\S* [1-9]", metrics, re.M)
        assert server.get("/props").json["is_sleeping"]
        assert server.ask(COMPLETE, **asked)["choices"] == before

        sleep()
        shutil.copy(model / "model.safetensors", tmp_path / "new")
        (tmp_path / "new").rename(model / "model.safetensors")
        assert server.ask(COMPLETE, **asked)["choices"] == before
        sleep()


@pytest.mark.parametrize(("types", "guesses"), [("none", False), ("ngram-mod,ngram-cache", True)])
def test_spec_types(tiny_model, types, guesses):
    with Server(tiny_model, "-c", 256, "--spec-type", types, "--spec-fixed") as server:
        server.ask(COMPLETE, prompt="A" * 50, max_tokens=30, logit_bias={str(ord("A")): 100})
        metrics = server.get("/metrics").data.decode()
    assert bool(re.search(r"^baton_\w*proposed\S* [1-9]", metrics, re.M)) == guesses


def test_only_the_media_folder_is_read(tmp_path):
    model, media = vision_models.write_folder(tmp_path / "model", "qwen35"), tmp_path / "media"
    (media / "pets").mkdir(parents=True)
    for path in [media / "pets/cat.png", tmp_path / "secret.png", tmp_path / "media2.png"]:
        Image.new("RGB", (32, 32)).save(path)
    (media / "link.png").symlink_to(tmp_path / "secret.png")
    os.mkfifo(media / "pipe.png")

    def is_shown(server, name):
        part = {"type": "image_url", "image_url": {"url": f"file://{name}"}}
        reply = server.post("/apply-template", {"messages": user([part])})
        return reply.status == 200 and "<|image_pad|>" in reply.json["prompt"]

    with Server(model, "-c", 512, "--media-path", media) as server:
        for name in ["pets/cat.png", "//pets//cat.png", "pets/c%61t.png", media / "pets/cat.png"]:
            assert is_shown(server, name)
        outside = ["../secret.png", tmp_path / "secret.png", tmp_path / "media2.png", "link.png"]
        outside += ["%2e%2e%2fsecret.png", "pets/cat.png%00x"]
        for name in [*outside, "../media/pets/cat.png", "pipe.png", "pets", "", "x" * 9999]:
            assert not is_shown(server, name)
    for flags in [[], ["--media-path", media, "--no-mmproj"]]:
        with Server(model, "-c", 512, *flags) as server:
            assert not is_shown(server, media / "pets/cat.png")

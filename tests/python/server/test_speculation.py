"""Speculation through the server: its flags, `prediction`, a draft model, and the examples."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.models import tiny_models
from support.paths import BUILD, ROOT
from support.serving import CHAT, COMPLETE, PATIENCE, Server, user
from support.speculation import FORCED, LETTERS, counts

ASK = {"max_tokens": 60, "temperature": 1, "seed": 3, "logit_bias": LETTERS}


@pytest.fixture(scope="module")
def plain(tiny_model):
    with Server(tiny_model, "-c", 2048, "--spec", "off", "--quant", "q4_0") as server:
        yield server


@pytest.fixture(scope="module")
def looking_up(tiny_model):
    with Server(tiny_model, "-c", 2048, "--quant", "q4_0", "-v", *FORCED) as server:
        yield server


def test_a_prediction_through_the_official_client(plain, looking_up):
    ask = ASK | {"model": "any", "messages": user("Go on."), "logprobs": True, "top_logprobs": 2}
    expected = plain.client().chat.completions.create(**ask)
    text = expected.choices[0].message.content
    edited = text[:20] + "???" + text[22:]
    parts = [{"type": "text", "text": edited[:9]}, {"type": "text", "text": edited[9:]}]
    for content in (edited, parts):
        prediction = {"type": "content", "content": content}
        got = looking_up.client().chat.completions.create(**ask, prediction=prediction)
        details = got.usage.completion_tokens_details
        assert got.choices == expected.choices
        assert got.usage.completion_tokens == 60
        assert details.accepted_prediction_tokens > 40 and details.rejected_prediction_tokens > 0
    chunks = looking_up.stream(
        CHAT, **ask, prediction=prediction, stream_options={"include_usage": True}
    )
    assert "".join(c["choices"][0]["delta"].get("content") or "" for c in chunks[:-1]) == text
    accepted, rejected = counts(chunks[-1])
    assert accepted == details.accepted_prediction_tokens
    assert chunks[-1]["timings"]["draft_n"] == accepted + rejected
    assert counts(plain.ask(CHAT, **ask, prediction=prediction)) == (0, 0)
    looking_up.wait_for_log(r"prediction, request \d+\.0 at \d+: mismatch, offered 5, proposed 5")


@pytest.mark.parametrize("limit", [0, 1, 2, 3, 7, 8])
def test_a_prediction_never_passes_the_limit(plain, looking_up, limit):
    text = plain.ask(COMPLETE, **ASK, prompt="x")["choices"][0]["text"]
    ask = ASK | {"prompt": ["x", "x"], "prediction": {"type": "content", "content": text}}
    reply = looking_up.ask(COMPLETE, **ask | {"max_tokens": limit})
    assert [choice["text"] for choice in reply["choices"]] == [text[:limit]] * 2
    assert reply["usage"]["completion_tokens"] == 2 * limit
    assert counts(reply) == (2 * min(max(limit - 2, 0), 5), 0)


@pytest.mark.parametrize(
    "prediction, place",
    [
        ("x", "'prediction'"),
        ({"content": "x"}, "'prediction.type'"),
        ({"type": "content"}, "'prediction.content'"),
        ({"type": "content", "content": [1]}, "'prediction.content[0]'"),
        ({"type": "content", "content": [{"type": "image"}]}, "'prediction.content[0].type'"),
        ({"type": "content", "content": [{"type": "text"}]}, "'prediction.content[0].text'"),
    ],
)
def test_a_bad_prediction_is_named(plain, prediction, place):
    reply = plain.post(CHAT, {"messages": user("x"), "prediction": prediction})
    assert reply.status == 400
    assert place in reply.json["error"]["message"]


def test_an_empty_prediction_is_none(looking_up):
    for content in ("", []):
        looking_up.ask(
            COMPLETE, **ASK, prompt="x", prediction={"type": "content", "content": content}
        )


def test_a_draft_of_another_quantisation(plain, tiny_model):
    asks = [
        ASK | {"prompt": f"topic {i}" * (1 + 5 * i), "temperature": i % 2, "logprobs": 2}
        for i in range(4)
    ]
    flags = ["-c", 2048, "--quant", "q4_0", "--spec", "draft", "-md", tiny_model, *FORCED]
    with Server(tiny_model, *flags) as server, ThreadPoolExecutor(len(asks)) as pool:
        replies = list(pool.map(lambda ask: server.ask(COMPLETE, **ask), asks))
    for ask, reply in zip(asks, replies, strict=True):
        assert reply["choices"] == plain.ask(COMPLETE, **ask)["choices"]
        assert min(counts(reply)) > 0


def refusal(model, *flags):
    command = [BUILD / "baton", "serve", model, "--port", 0, "--no-disk-cache", *flags]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode in (1, 2)
    return done.stderr


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--spec", "medusa"], "--spec: 'medusa' is not auto, off, or a list"),
        (["--spec", "ngram,"], "is not auto, off, or a list"),
        (["--spec", "ngram,ngram"], "each at most once"),
        (["--spec", "off,ngram"], "is not auto, off, or a list"),
        (["--spec", "draft"], "draft needs --model-draft"),
        (["--spec", "plugin"], "plugin needs --spec-plugin"),
        (["--spec", "mtp"], "multi-token prediction head"),
        (["--spec", "ngram", "-md", "/x.gguf"], "--model-draft: has no use unless --spec lists"),
        (["-md", "/no/such.gguf"], "--model-draft: /no/such.gguf"),
        (["--spec-plugin", "/" + "x" * 200], "--spec-plugin: a socket's path"),
        (["--spec-max", 64], "--spec-max"),
    ],
)
def test_a_bad_flag_is_named(tiny_model, flags, message):
    assert message in refusal(tiny_model, *flags)


def test_a_draft_with_another_vocabulary_is_refused(tiny_model, tmp_path):
    draft = tiny_models.write_folder(tmp_path / "other")
    description = json.loads((draft / "tokenizer.json").read_text())
    vocabulary = description["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    tiny_models.write_json(draft / "tokenizer.json", description)
    message = refusal(tiny_model, "-md", draft)
    assert re.search(
        "--model-draft: the vocabulary of other .* does not match that of tiny", message
    )
    assert "token 97 is 'b' in the one and 'a' in the other" in message


def test_the_c_example(tiny_model):
    command = [BUILD / "tests/propose", tiny_model, "Once"]
    output = subprocess.run(command, capture_output=True, timeout=PATIENCE, check=True).stdout
    first, few, second, many, ending = re.split(rb"\n\[(\d+) of \d+ tokens were guessed]\n", output)
    assert first == second and int(many) > int(few) + 20
    assert re.fullmatch(rb"\[([1-9]\d*) decisions, \1 settled]\n", ending)


def test_the_python_example_and_its_death(plain, tiny_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("plug") / "s"
    ask = ASK | {"prompt": "Once", "logprobs": 1}
    expected = plain.ask(COMPLETE, **ask)["choices"]
    flags = ["-c", 2048, "--quant", "q4_0", "--spec", "plugin", "--spec-plugin", path, *FORCED]

    def accepted():
        reply = server.ask(COMPLETE, **ask)
        assert reply["choices"] == expected
        return counts(reply)[0]

    with Server(tiny_model, *flags) as server:
        for life in range(2):
            assert accepted() == 0
            assert server.log.count("disabled") == life + 1
            command = [sys.executable, ROOT / "examples/plugin.py", path]
            with subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.PIPE
            ) as plugin:
                try:
                    assert b"listening" in plugin.stderr.readline()
                    assert accepted() < 10 < 40 < accepted()
                    assert json.loads(plugin.stdout.readline())["type"] == "report"
                finally:
                    plugin.kill()


def test_the_benchmark_checks_that_the_model_edits(tiny_model):
    def run(workloads):
        command = [sys.executable, ROOT / "bench/speculation.py", tiny_model, "-t", 1, "-r", 1]
        command += ["-n", 24, "-w", workloads, "--baton", BUILD / "baton", "--draft", tiny_model]
        command += ["--baton-args=-c 4096 --spec-fixed --spec-deadline-ms 9999"]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True)

    done = run("prose,streams")
    assert done.returncode == 0, done.stderr
    rows = {tuple(row[:2]): row[2:] for row in map(str.split, done.stdout.splitlines())}
    assert rows["streams", "off"][-2:] == ["-", "0%"]
    assert int(rows["prose", "draft"][-1].rstrip("%")) > 50
    done = run("edit")
    assert done.returncode == 1 and "did not return the edited file" in done.stderr

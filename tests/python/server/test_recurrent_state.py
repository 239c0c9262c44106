"""Models with recurrent state or sliding windows through the server: they reuse prefixes, and
nothing that the engine does changes a bit of their replies."""

import os
import random
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.metrics import metric
from support.models import hybrid_models, tiny_models
from support.paths import BUILD
from support.serving import CHAT, COMPLETE, PATIENCE, Server, user, wait_for
from support.staging import ready_stages, topology

KINDS = ["hybrid", "experts", "window", "all-window"]
PLAIN = ["--spec", "off", "--no-disk-cache"]
FORCED = ["--spec-fixed", "--spec-deadline-ms", 1000 * PATIENCE]
LETTERS = {str(token): 100 for token in range(ord("a"), ord("z") + 1)}
WINDOW = 100


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")
    sliding = {"sliding_window": WINDOW, "max_position_embeddings": 8192}
    made = {
        "hybrid": hybrid_models.write_gguf(folder / "hybrid.gguf", "qwen35", guessable=True),
        "experts": hybrid_models.write_folder(folder / "experts", "qwen35moe", guessable=True),
        "window": tiny_models.write_folder(folder / "window", "qwen2-window", version=5, **sliding),
        "all-window": tiny_models.write_folder(folder / "all", "mistral", version=5, **sliding),
    }
    for kind in ("window", "all-window"):
        (made[kind] / "chat_template.jinja").write_text(hybrid_models.TEMPLATE)
    return made


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def cold(models, kind):
    """It reuses nothing, and computes a prompt in one piece."""
    whole = ["--prefill-policy", "fixed", "--prefill-chunk", 8192]
    with Server(models[kind], "-c", 8192, "--kv-reuse", "off", *whole, *PLAIN) as server:
        yield server


def letters(topic, count):
    return "".join(random.Random(topic).choices("bcdfgjkmpqsuvxyz", k=count))


def ask(server, prompt, max_tokens=12, **more):
    body = {"max_tokens": max_tokens, "seed": 1, "temperature": 1, "logit_bias": LETTERS} | more
    if isinstance(prompt, str):
        return server.ask(COMPLETE, prompt=prompt, logprobs=3, **body)
    return server.ask(CHAT, messages=prompt, logprobs=True, top_logprobs=3, **body)


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def guesses(reply):
    details = reply["usage"]["completion_tokens_details"]
    return details["accepted_prediction_tokens"], details["rejected_prediction_tokens"]


def ask_exactly(server, cold, prompt, *arguments, **more):
    reply = ask(server, prompt, *arguments, **more)
    more.pop("prediction", None)
    assert reply["choices"] == ask(cold, prompt, *arguments, **more)["choices"]
    return reply


def counter(server, name):
    text = server.get("/metrics").data.decode()
    return float(re.search(rf"^baton_{name}\b.* (\S+)$", text, re.MULTILINE)[1])


def test_a_second_turn_reuses_95_percent_though_reasoning_is_dropped(models, kind, cold):
    with Server(models[kind], "-c", 8192, *PLAIN) as server:
        first = user(letters(0, 4000))
        assert cached(ask(server, first, 300)) == 0
        second = [*first, {"role": "assistant", "content": "Yes."}, *user("And why?")]
        reply = ask_exactly(server, cold, second)
        assert cached(reply) >= 0.98 * reply["usage"]["prompt_tokens"] > 3900


def test_a_reply_that_is_sent_back_is_reused_too(models, kind, cold):
    with Server(models[kind], "-c", 2048, *PLAIN) as server:
        prompt = letters(1, 300)
        biases = {str(ord(letter)): 100 for letter in set(prompt)}  # None of these merge.
        text = ask(server, prompt, 200, logit_bias=biases)["choices"][0]["text"]
        assert cached(ask_exactly(server, cold, prompt + text + "More.")) == 480


def test_three_windows_twice_and_then_with_the_end_changed(models, kind, cold):
    with Server(models[kind], "-c", 2048, *PLAIN) as server:
        prompt = letters(2, 3 * WINDOW + 10)
        assert cached(ask_exactly(server, cold, prompt)) == 0
        assert cached(ask_exactly(server, cold, prompt)) == 288
        assert cached(ask_exactly(server, cold, prompt[:-40] + letters(3, 40))) >= 160
        assert cached(ask_exactly(server, cold, prompt[:-40] + letters(4, 40))) == 256


def test_company_chunks_threads_choices_and_pauses_change_no_bit(models, kind, cold):
    """A request's choices advance together, so two that outgrow the pool always bring a pause."""
    chunks = ["--prefill-policy", "schedule", "--prefill-schedule", "45,1,70"]
    prompts = [letters(5, 140) + letters(topic, 9 * topic) for topic in range(6, 10)]
    choices = [1, 2, 1, 1]
    with Server(
        models[kind], "-c", 1600, "-t", 3, *chunks, "--batch-wait-ms", 300, *PLAIN
    ) as server:
        assert cached(ask_exactly(server, cold, prompts[0], n=3)) == 0
        with ThreadPoolExecutor(len(prompts)) as pool:
            replies = list(pool.map(lambda text, n: ask(server, text, 820, n=n), prompts, choices))
        assert counter(server, "pauses_total") > 0
    for prompt, n, reply in zip(prompts, choices, replies, strict=True):
        assert reply["choices"] == ask(cold, prompt, 820, n=n)["choices"]


def test_rejected_guesses_change_no_bit_and_leave_sound_checkpoints(models, kind, cold):
    prompt = letters(10, 150)
    varied = {"logit_bias": {str(ord(letter)): 100 for letter in set(prompt)}}
    varied |= {"temperature": 2, "frequency_penalty": 1}
    text = ask(cold, prompt, 200, **varied)["choices"][0]["text"]
    spoilt = "".join("?" if at % 23 == 22 else letter for at, letter in enumerate(text))
    prediction = {"type": "content", "content": spoilt}
    with Server(models[kind], "-c", 2048, "--spec", "ngram", "--spec-max", 20, *FORCED) as server:
        accepted, rejected = guesses(
            ask_exactly(server, cold, prompt, 200, prediction=prediction, **varied)
        )
        assert accepted > 100 and rejected > 10
        assert cached(ask_exactly(server, cold, prompt + text)) == 320


@pytest.mark.parametrize("stages", [1, 2])
def test_the_disk_restores_checkpoints_and_survives_losing_one(
    models, kind, cold, tmp_path, stages
):
    def visit(prompt):
        flags = [
            "-c",
            2048,
            "--disk-cache-min-tokens",
            64,
            "--stages",
            stages,
            "-v",
            "--spec",
            "off",
        ]
        with Server(models[kind], *flags, env={"BATON_CACHE_DIR": str(tmp_path)}) as server:
            server.wait_for_log("the disk cache is ready")
            return cached(ask_exactly(server, cold, prompt))

    short, long = letters(11, 330), letters(11, 330) + letters(12, 370)
    assert visit(short) == 0
    before = set(tmp_path.glob("kv/*"))
    assert visit(long) == 320
    if stages == 1:
        assert visit(long) == 672
        added = {path: path.stat().st_size for path in set(tmp_path.glob("kv/*")) - before}
        for path in [path for path, size in added.items() if size == max(added.values())]:
            data = path.read_bytes()  # A checkpoint's files are among the largest.
            path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
        assert visit(long) == 320


@pytest.mark.parametrize("split", ["--stages", "--tensor-parallel"])
def test_two_stages_or_ranks_change_no_bit(models, kind, cold, split):
    source = "ngram" if "window" in kind else "mtp"
    with Server(models[kind], "-c", 2048, split, 2, "--spec", source, *FORCED) as server:
        prompt = letters(13, 40) * 8
        assert sum(guesses(ask_exactly(server, cold, prompt, 100, temperature=0))) > 0
        assert cached(ask_exactly(server, cold, prompt + "!")) >= 288
        assert all(s["timings"]["steps"] > 0 for s in server.get("/v1/topology").json["stages"])


@pytest.mark.parametrize("kind", ["hybrid", "window"], indirect=True)
@pytest.mark.parametrize("stages", [1, 2])
def test_hundreds_of_streams_share_a_step_and_change_no_bit(models, kind, cold, stages):
    streams, tokens = 200, 30
    body = {"prompt": [letters(topic, 2) for topic in range(streams)], "max_tokens": tokens}
    body |= {"seed": 1, "temperature": 1, "logit_bias": LETTERS, "logprobs": 1}
    flags = ["-c", 1 << 16, "-np", streams, "--stages", stages, "-t", 2, *PLAIN]
    with Server(models[kind], *flags) as server:
        assert server.ask(COMPLETE, **body)["choices"] == cold.ask(COMPLETE, **body)["choices"]
        assert metric(server, "steps_total") < streams * tokens / 64


def test_guesses_grammars_pauses_and_a_dead_stage_all_at_once(models, kind, cold):
    grammar = 'root ::= ([a-z] [a-z] [a-z] [a-z] [a-z] " and then ")+'
    extras = [{"grammar": grammar}, {"temperature": 0}, {"grammar": grammar, "n": 2}]
    prompts = [letters(30, 70) + letters(topic, 20) * 3 for topic in range(len(extras))]
    expected = [ask(cold, text, 150, **more) for text, more in zip(prompts, extras, strict=True)]
    relaunched = threading.Event()

    def keep_asking(index):
        while True:
            reply = ask(server, prompts[index], 150, **extras[index])
            assert reply["choices"] == expected[index]["choices"]
            if relaunched.is_set():
                return guesses(reply)

    flags = ["-c", 768, "--stages", 2, "--spec-max", 4, *FORCED]
    with Server(models[kind], *flags) as server, ThreadPoolExecutor(len(extras)) as pool:
        victim = ready_stages(server)[1]["process_id"]
        counts = pool.map(keep_asking, range(len(extras)))
        try:
            with server.send(COMPLETE, {"prompt": "x", "ignore_eos": True, "stream": True}):
                wait_for(lambda: counter(server, "generated_tokens_total") > 100)
                os.kill(victim, signal.SIGKILL)
                wait_for(lambda: topology(server)["launches"] > 1)
        finally:
            relaunched.set()
        accepted, rejected = map(sum, zip(*counts, strict=True))
        assert accepted > 0 and rejected > 0 and counter(server, "pauses_total") > 0


@pytest.mark.parametrize("temperature", [0, 1])
def test_the_mtp_head_changes_only_the_speed(models, kind, cold, temperature):
    if "window" in kind:
        command = [BUILD / "baton", "serve", models[kind], "--port", "0", "--spec", "mtp"]
        refusal = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert refusal.returncode != 0 and "has none" in refusal.stderr
        return
    prompts = [letters(topic, 60 + topic) for topic in range(20, 24)]
    more = {"temperature": temperature, "frequency_penalty": 0.3}
    with Server(models[kind], "-c", 2048, "--spec", "mtp", "--spec-max", 4, *FORCED) as server:
        alone = ask_exactly(server, cold, prompts[0], 150, **more)
        accepted, rejected = guesses(alone)
        assert accepted > 60 and rejected > 0
        # The head's own keys and values are cached with the rest, so it guesses just the same.
        again = ask(server, prompts[0], 150, **more)
        assert cached(again) == 64 and guesses(again) == guesses(alone)
        with ThreadPoolExecutor(len(prompts)) as pool:
            together = pool.map(lambda text: ask_exactly(server, cold, text, 150, **more), prompts)
            assert all(guesses(reply)[0] > 0 for reply in together)


def test_checkpoints_stay_within_their_limit_and_windows_free_their_pages(models, kind):
    with Server(models[kind], "-c", 8192, "--checkpoint-mib", 1, *PLAIN) as server:
        for topic in range(30, 42):
            ask(server, letters(topic, 600), 1)
            assert 0 < counter(server, "checkpoint_bytes") <= 1 << 20
        assert cached(ask(server, letters(41, 600))) == 576
        assert counter(server, "kv_idle_tokens") > 7000
        assert counter(server, "kv_window_tokens") < 4200

"""llama.cpp's samplers: their meaning, their exactness, and their flags."""

import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import llama_samplers
from support.models.tiny_models import TOKENS
from support.paths import BUILD
from support.protocols import LLAMA
from support.routes import A, B, C, everywhere, ladder, text
from support.serving import CHAT, COMPLETE, Server, user
from support.speculation import FORCED, LETTERS, counts

MERGED = [TOKENS.index(token) for token in ("Ġt", "he", "Ġthe")]
SPELLINGS = {token: bytes([token]) for token in range(256)}
SPELLINGS |= dict(zip(MERGED, [b" t", b"he", b" the"], strict=True))
ALPHABET = [*b"abc:h", *MERGED]
BREAKERS = [[":"], ["\n", "h"], ["ab"], ["b the", "c:a"], ["hea", "cc"], ["z"]]


def random_case(rng):
    """A prompt that repeats itself, and settings under which chance plays no part in XTC."""
    phrase = rng.choices(ALPHABET, k=rng.randint(2, 7))
    prompt = [t if rng.random() < 0.9 else rng.choice(ALPHABET) for t in phrase * rng.randint(2, 6)]
    return prompt, {
        "temperature": rng.choice([0, 0.5, 1, 2]),
        "top_k": rng.choice([0, 5, 12]),
        "top_p": rng.choice([1, rng.uniform(0.3, 0.99)]),
        "min_p": rng.choice([0, rng.uniform(0.01, 0.5)]),
        "typical_p": rng.choice([1, rng.uniform(0.1, 0.95)]),
        "top_n_sigma": rng.choice([-1, rng.uniform(0.5, 3)]),
        "xtc_probability": rng.choice([0, 1]),
        "xtc_threshold": rng.uniform(0.02, 0.3),
        "min_keep": rng.choice([0, 0, 3, 7]),
        "dynatemp_range": rng.choice([0, 0, 0.7]),
        "dynatemp_exponent": rng.choice([0.5, 1, 2]),
        "dry_multiplier": rng.choice([0, 0.3, 1]),
        "dry_base": rng.choice([1, 1.1, 1.3]),
        "dry_allowed_length": rng.randint(0, 3),
        "dry_penalty_last_n": rng.choice([-1, -1, 0, 9]),
        "dry_sequence_breakers": rng.choice(BREAKERS),
    }


def chances(server, prompt, **settings):
    ask = {"n_predict": 1, "n_probs": 20, "post_sampling_probs": True}
    (drawn,) = server.ask(LLAMA, prompt=prompt, **ask, **settings)["completion_probabilities"]
    listed = {entry["id"]: entry["prob"] for entry in drawn["top_probs"]}
    assert drawn["prob"] == listed.get(drawn["id"], drawn["prob"]) > 0
    return listed


def test_any_chain_gives_the_references_distribution(tiny_server):
    rng = random.Random(1)
    allowed = {"allowed_token_ids": [*ALPHABET, *b"0123456789"]}
    changed = set()
    for _ in range(250):
        prompt, settings = random_case(rng)
        logits = np.full(len(TOKENS), -np.inf)
        for token, chance in chances(tiny_server, prompt, samplers=[], **allowed).items():
            logits[token] = np.log(chance)
        steps = rng.sample(llama_samplers.ORDER, rng.randint(1, 9))
        penalties = llama_samplers.repeat_penalties(prompt, SPELLINGS, settings)
        expected = llama_samplers.distribution(logits, steps, settings, penalties)
        found = chances(tiny_server, prompt, samplers=steps, **allowed, **settings)
        for token, chance in expected.items():
            assert found.pop(token, 0) == pytest.approx(chance, abs=1e-3), (steps, settings)
        assert not found
        for step in steps:
            others = [other for other in steps if other != step]
            without = llama_samplers.distribution(logits, others, settings, penalties)
            if any(abs(without.get(token, 0) - p) > 0.01 for token, p in expected.items()):
                changed.add(step)
    assert changed == set(llama_samplers.ORDER) - {"penalties"}


def test_the_scores_that_the_reference_starts_from_are_the_models(tiny_server):
    (scored,) = tiny_server.ask(LLAMA, prompt="x", n_predict=1, n_probs=20)[
        "completion_probabilities"
    ]
    expected = {entry["id"]: np.exp(entry["logprob"]) for entry in scored["top_logprobs"]}
    assert chances(tiny_server, "x", samplers=[]) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "on",
    [{"top_n_sigma": 9}, {"typical_p": 0.99}, {"xtc_probability": 1}, {"dynatemp_range": 0.1}],
    ids=str,
)
def test_llamas_filters_put_the_temperature_last(tiny_server, on):
    hot = {"temperature": 3, "top_p": 0.7, "top_k": 15}
    last = chances(tiny_server, "x", **hot, **on, samplers=llama_samplers.ORDER)
    first = chances(tiny_server, "x", **hot, **on, samplers="tskypx")
    assert chances(tiny_server, "x", **hot, **on) == last != first
    assert chances(tiny_server, "x", **hot) == chances(tiny_server, "x", **hot, samplers="tkp")
    assert chances(tiny_server, "x", **hot, temperature_last=True) == chances(
        tiny_server, "x", **hot, samplers="top_k;top_p;temperature"
    )


def test_xtcs_coin_is_fair_and_apart_from_the_draw(tiny_server):
    ask = {"prompt": "x", "n_predict": 1, "n": 128, "n_probs": 2, "post_sampling_probs": True}
    ask |= {"allowed_token_ids": [A, B, C], "temperature": 100, "samplers": "tx"}
    ask |= {"xtc_probability": 0.25, "xtc_threshold": 0.2}
    replies = [reply for seed in range(8) for reply in tiny_server.ask(LLAMA, **ask, seed=seed)]
    draws = [reply["completion_probabilities"][0] for reply in replies]
    spared = [draw["id"] for draw in draws if draw["prob"] < 1]
    assert len(spared) / len(draws) == pytest.approx(0.75, abs=0.05)
    assert [spared.count(t) / len(spared) for t in (A, B, C)] == pytest.approx(
        [1 / 3] * 3, abs=0.07
    )


@everywhere
def test_each_sampler_on_every_route(tiny_server, path):
    def said(**settings):
        return text(tiny_server, path, **settings, max_tokens=6)

    dry = ladder(A, B) | {"dry_multiplier": 50, "temperature": 0, "dry_penalty_last_n": 6}
    assert said(**dry) == "aaabaa"
    assert said(**dry, dry_allowed_length=3) == "aaaaba"
    for breakers in [["aa"], '["aa"]', '"z", "a"']:
        assert said(**dry, dry_sequence_breakers=breakers) == "aaaaaa"
    hot = ladder(A, B, C) | {"temperature": 100, "top_k": 3}
    assert said(**hot, top_n_sigma=0.1) == said(**hot, typical_p=0.1) == "aaaaaa"
    assert len(set(said(**hot, typical_p=0.1, min_keep=3))) > 1
    xtc = {"xtc_probability": 1, "xtc_threshold": 0.1, "samplers": "ktx"}
    assert said(**hot, **xtc) == "cccccc"


def test_too_many_breakers_are_refused(tiny_server):
    for breakers in [[str(i) for i in range(65)], ["a" * 1025, "b" * 1025], [1], "[", {}]:
        body = {"prompt": "x", "dry_multiplier": 1, "dry_sequence_breakers": breakers}
        reply = tiny_server.post(COMPLETE, body)
        assert reply.status == 400 and b"dry_sequence_breakers" in reply.data


def test_they_are_exact_under_speculation_and_in_company(tiny_server, tiny_model):
    settings = {"dry_multiplier": 2, "dry_allowed_length": 1, "dry_penalty_last_n": -1}
    settings |= {"xtc_probability": 0.5, "typical_p": 0.95, "top_n_sigma": 2, "dynatemp_range": 0.3}
    settings |= {"max_tokens": 60, "logit_bias": LETTERS, "logprobs": 2, "min_tokens": 9}
    asks = [settings | {"prompt": "topic" * i, "n": i, "temperature": i % 2} for i in (1, 2, 3)]
    flags = ["-c", 2048, "--spec", "draft", "-md", tiny_model, *FORCED]
    with Server(tiny_model, *flags) as server, ThreadPoolExecutor(len(asks)) as pool:
        replies = list(pool.map(lambda ask: server.ask(COMPLETE, **ask), asks))
    for ask, reply in zip(asks, replies, strict=True):
        assert reply["choices"] == tiny_server.ask(COMPLETE, **ask)["choices"]
        assert counts(reply)[0] > 0
        wrong = {"type": "content", "content": reply["choices"][0]["text"][:30] + "?" * 30}
        guessed = tiny_server.ask(COMPLETE, **ask, prediction=wrong)
        assert guessed["choices"] == reply["choices"]


def test_flags_set_the_defaults(tiny_server, tiny_model):
    numbers = {"dry_multiplier": 50, "dry_base": 2, "dry_allowed_length": 1, "repeat_last_n": 7}
    numbers |= {"dry_penalty_last_n": -1, "xtc_probability": 0.5, "xtc_threshold": 0.25}
    numbers |= {"presence_penalty": 3, "dynatemp_range": 0.5}
    flags = [word for key, n in numbers.items() for word in ("--" + key.replace("_", "-"), n)]
    flags += ["--typical", 0.75, "--top-nsigma", 4, "--dynatemp-exp", 2, "--ignore-eos"]
    flags += ["--samplers", "dry;top_k;xtc;temperature", "-l", "10+60", "--logit-bias", "97-inf"]
    flags += [w for breaker in ("x", "none", "\\n\\n") for w in ("--dry-sequence-breaker", breaker)]
    numbers |= {"typical_p": 0.75, "top_n_sigma": 4, "dynatemp_exponent": 2, "ignore_eos": True}
    fields = numbers | {"samplers": ["dry", "top_k", "xtc", "temperature"]}
    with Server(tiny_model, "-c", 256, *flags) as server:
        shown = server.get("/props").json["default_generation_settings"]["params"]
        assert {key: shown[key] for key in fields} == fields
        fields |= {"dry_sequence_breakers": ["\n\n"], "logit_bias": [[10, 60], [A, False]]}
        assert text(server, LLAMA) == text(tiny_server, LLAMA, **fields) != text(tiny_server, LLAMA)
        assert text(server, CHAT, **ladder(A), dry_multiplier=0) == "a" * 12
        assert server.ask(CHAT, messages=user("x"))["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--samplers", "top_k;magic"),
        ("--sampling-seq", "kz"),
        ("--logit-bias", "15"),
        ("--logit-bias", "15+inf"),
        ("--logit-bias", "9999+1"),
        ("--dry-sequence-breaker", "x" * 2049),
    ],
    ids=lambda value: value[:22],
)
def test_a_bad_flag_is_named(tiny_model, flag, value):
    command = [BUILD / "baton", "run", tiny_model, "-n", "1", "-t", "1", flag, value, "x"]
    result = subprocess.run([*command, "--no-disk-cache"], capture_output=True, text=True)
    assert result.returncode != 0 and flag in result.stderr

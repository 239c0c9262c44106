"""Phi's long RoPE: a sequence's own length chooses its factors, as in transformers."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.models import family_models as families
from support.models.dense_logits import TOLERANCE
from support.paths import GOLDEN_FOLDER
from support.serving import COMPLETE, Server

# Greedy replies that stay short, that pass the original 64 tokens, and that start beyond them.
GOLDEN = json.loads((GOLDEN_FOLDER / "long_rope.json").read_text())


def generate(server, case, temperature=3, **fields):
    reply = server.ask(
        COMPLETE,
        prompt=case["prompt"],
        max_tokens=len(case["logprobs"]),
        temperature=temperature,
        seed=1,
        logprobs=0,
        logit_bias=dict.fromkeys(map(str, GOLDEN["favoured"]), 30),
        **fields,
    )
    (choice,) = reply["choices"]
    return (choice["text"], choice["logprobs"]["token_logprobs"]), reply["usage"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return families.write_gguf(tmp_path_factory.mktemp("phi") / "m.gguf", "phi3-long")


@pytest.fixture(scope="module")
def alone(model):
    with Server(model, "--spec", "off", "--kv-reuse", "off") as server:
        return [generate(server, case)[0] for case in GOLDEN["cases"]]


def test_default_settings_match_transformers(model):
    with Server(model) as server:
        for case in GOLDEN["cases"]:
            (text, logprobs), _ = generate(server, case, temperature=0)
            assert text == case["text"]
            assert np.abs(np.subtract(logprobs, case["logprobs"])).max() < TOLERANCE


@pytest.mark.parametrize("flags", [("-c", 64), ("--max-model-len", 64)])
def test_a_small_context_changes_no_bit(model, alone, flags):
    with Server(model, *flags) as server:
        assert generate(server, GOLDEN["cases"][0])[0] == alone[0]


@pytest.mark.parametrize("flags", [("-c", 128), ("--stages", 2, "--prefill-max", 24)])
def test_company_and_guesses_across_the_change_alter_no_bit(model, alone, flags):
    def guided(case, expected):
        return generate(server, case, prediction={"type": "content", "content": expected[0]})

    chunks = ("--prefill-start", 24, "--prefill-chunk", 24)
    with Server(model, "--spec", "ngram", "--spec-fixed", *chunks, *flags) as server:
        with ThreadPoolExecutor(len(alone)) as pool:
            replies, usages = zip(*pool.map(guided, GOLDEN["cases"] * 2, alone * 2), strict=True)
    assert list(replies) == alone * 2
    assert sum(u["completion_tokens_details"]["accepted_prediction_tokens"] for u in usages) > 0


def test_a_draft_with_long_rope_follows_the_change(model, alone):
    with Server(model, "-md", model, "--spec", "draft", "--spec-fixed") as server:
        for case, expected in zip(GOLDEN["cases"], alone, strict=True):
            reply, usage = generate(server, case)
            assert reply == expected
            assert usage["completion_tokens_details"]["rejected_prediction_tokens"] <= 2


def test_short_and_long_prompts_share_no_cached_prefix(model, alone):
    def cached(index):
        reply, usage = generate(server, GOLDEN["cases"][index])
        assert reply == alone[index]
        return usage["prompt_tokens_details"]["cached_tokens"]

    with Server(model) as server:
        assert [cached(index) for index in (0, -1, 0, -1)] == [0, 0, 39, 79]

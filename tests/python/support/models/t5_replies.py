"""Compares a T5's replies with those of transformers."""

import json

import numpy as np

from support.models import tiny_encoders as tiny
from support.paths import GOLDEN_FOLDER
from support.serving import COMPLETE

GOLDEN = json.loads((GOLDEN_FOLDER / "encoders.json").read_text())
TOLERANCE = 0.02  # As for every family: the rounding of stored keys and values.


def assert_golden(server, name, prompts, **options):
    for prompt, expected in zip(prompts, GOLDEN[name], strict=False):
        reply = server.ask(COMPLETE, prompt=prompt, temperature=0, logprobs=0, **options)
        (choice,) = reply["choices"]
        logprobs = choice["logprobs"]["token_logprobs"]
        assert reply["usage"]["completion_tokens"] == len(expected["tokens"])
        assert (
            np.abs(np.subtract(logprobs, expected["logprobs"][: len(logprobs)])).max() < TOLERANCE
        )
        yield choice["text"], expected


def assert_tiny(server, variant, prompts):
    for text, expected in assert_golden(server, variant, prompts, max_tokens=40, ignore_eos=True):
        pieces = [tiny.UNIGRAMS[token - 4][0] for token in expected["tokens"] if token >= 4]
        assert text.replace(" ", "") == "".join(pieces).replace("▁", "")

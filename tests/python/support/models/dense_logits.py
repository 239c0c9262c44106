"""How far a model of tiny_models is from transformers' logits."""

import json

import numpy as np

from support.models import logits
from support.models.tiny_models import random_tokens
from support.paths import GOLDEN_FOLDER

GOLDEN = json.loads((GOLDEN_FOLDER / "tiny_logits.json").read_text())
TOKENS = random_tokens(GOLDEN["positions"][-1] + 1)
# The logits have a deviation of 2. What is left is the rounding of stored keys and values.
TOLERANCE = 0.02


def error_of(model, variant, device="reference"):
    sampled = logits.compute(model, TOKENS, device)[np.ix_(GOLDEN["positions"], GOLDEN["ids"])]
    return np.abs(sampled - GOLDEN[variant]).max()

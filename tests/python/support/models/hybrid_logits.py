"""How far a model of hybrid_models is from transformers' logits."""

import json

import numpy as np

from support.models import logits
from support.models.tiny_models import random_tokens
from support.paths import GOLDEN_FOLDER

GOLDEN = json.loads((GOLDEN_FOLDER / "hybrid_logits.json").read_text())
TOKENS = random_tokens(GOLDEN["positions"][-1] + 1)


def error_of(model, variant, device="cpu"):
    sampled = logits.compute(model, TOKENS, device)[np.ix_(GOLDEN["positions"], GOLDEN["ids"])]
    return np.abs(sampled - GOLDEN[variant]["logits"]).max()

"""How far a model of family_models is from transformers' logits."""

import numpy as np

from support.models import family_models as families
from support.models import logits
from support.models.family_models import golden


def compute(model, name, device="cpu", quant="none"):
    return logits.compute(model, families.tokens_of(name), device, quant)


def error_of(model, name, device="cpu"):
    return np.abs(families.sample(compute(model, name, device)) - golden(name)["logits"]).max()


def typical_divergence(expected, actual):
    """The median row's: coarse weights send a few rows to another expert."""
    return np.median([logits.divergence([p], [q]) for p, q in zip(expected, actual, strict=True)])

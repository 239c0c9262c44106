"""Every family gives the logits that transformers does on ggml's CPU device too."""

import subprocess

import numpy as np
import pytest

from support.models import (
    converter,
    dense_logits,
    family_logits,
    hybrid_logits,
    hybrid_models,
    logits,
    low_bit_models,
    quantised_models,
    tiny_models,
)
from support.models import family_models as families
from support.paths import BUILD

DEVICE = "ggml-cpu"
# The logits have a deviation of 2, and some releases of ggml sum attention in 16-bit floats.
TOLERANCE = 0.1

pytestmark = pytest.mark.skipif(
    not (BUILD / "baton-ggml.so").exists(), reason="baton was built without ggml"
)


@pytest.fixture(autouse=True)
def no_spinning(monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")


@pytest.mark.parametrize("variant", tiny_models.VARIANTS)
def test_dense_families(tmp_path, variant):
    model = tiny_models.write_gguf(tmp_path / "m.gguf", variant, dtype="F16")
    assert dense_logits.error_of(model, variant, DEVICE) < TOLERANCE


@pytest.mark.parametrize("name", families.RECIPES)
def test_other_families(tmp_path, name):
    model = families.write_folder(tmp_path, name)
    if "mxfp4" in name:
        exact, near = (family_logits.compute(model, name, kind) for kind in ("reference", DEVICE))
        assert family_logits.typical_divergence(exact, near) < 1e-3
    else:
        assert family_logits.error_of(model, name, DEVICE) < TOLERANCE


@pytest.mark.parametrize("form", ["folder", "gguf"])
@pytest.mark.parametrize("variant", hybrid_models.VARIANTS)
def test_hybrids_and_their_guesses(tmp_path, variant, form):
    golden, tokens = hybrid_logits.GOLDEN, hybrid_logits.TOKENS
    if form == "gguf":
        model = hybrid_models.write_gguf(tmp_path / "m.gguf", variant)
    else:
        model = hybrid_models.write_folder(tmp_path, variant)
    assert hybrid_logits.error_of(model, variant, DEVICE) < TOLERANCE
    after, guesses = golden["guess_after"], golden[variant]["guesses"]
    output = subprocess.run(
        [BUILD / "tests" / "guesses", model, DEVICE, str(after)],
        input=np.array(tokens[: after + len(guesses)], np.int32).tobytes(),
        stdout=subprocess.PIPE,
        check=True,
    ).stdout
    rows = np.frombuffer(output, np.float32)[: -len(golden[variant]["cosines"])]
    assert np.abs(rows.reshape(len(guesses), -1)[:, golden["ids"]] - guesses).max() < TOLERANCE


@pytest.mark.parametrize("quant", ["q8_0", "q4_0"])
def test_weights_that_are_quantised_on_load(tmp_path, quant):
    """They are the CPU backend's, which meet the same eight-bit activations."""
    model = tiny_models.write_folder(tmp_path, dtype="BF16")
    tokens = tiny_models.random_tokens(60)
    exact = logits.compute(model, tokens)
    ours, theirs = (logits.compute(model, tokens, device, quant) for device in ("cpu", DEVICE))
    assert logits.divergence(ours, theirs) < min(logits.divergence(exact, theirs), 2e-3)


@pytest.mark.parametrize(
    ("kind", "recipe"),
    [
        *((kind, None) for kind in low_bit_models.KINDS),
        ("NVFP4", "mixtral"),
        *((kind, None) for kind in ["gptq-3", "mlx-mixed", "int8", "fp8-blocks", "nvfp4-packed"]),
    ],
)
def test_types_that_ggml_has_or_that_are_converted(tmp_path, kind, recipe):
    if kind in low_bit_models.KINDS:
        model, floats = low_bit_models.write_pair(tmp_path, kind, recipe)
    else:
        model, floats = quantised_models.write_pair(tmp_path, kind)
    tokens = tiny_models.random_tokens(20)
    exact, near = logits.compute(floats, tokens), logits.compute(model, tokens, DEVICE, "auto")
    assert family_logits.typical_divergence(exact, near) < 0.01


def test_a_rotated_model(tmp_path):
    model = converter.convert_tiny(low_bit_models.write_rotated(tmp_path), {})
    assert hybrid_logits.error_of(model, "qwen35", DEVICE) < TOLERANCE

"""Every family, variant and file format gives the logits that transformers does."""

import itertools
import json

import numpy as np
import pytest

from support.models import logits
from support.models.dense_logits import GOLDEN, TOKENS, TOLERANCE, error_of
from support.models.tiny_models import VARIANTS, write_folder, write_gguf
from support.paths import GOLDEN_FOLDER

FORMS = {
    "folder": lambda path, variant: write_folder(path, variant),
    "folder-5-f16": lambda path, variant: write_folder(path, variant, version=5, dtype="F16"),
    "shards-bf16": lambda path, variant: write_folder(path, variant, shards=3, dtype="BF16"),
    "gguf": lambda path, variant: write_gguf(path / "m.gguf", variant),
    "gguf-f16": lambda path, variant: write_gguf(path / "m.gguf", variant, dtype="F16"),
    "split-bf16": lambda path, variant: write_gguf(
        path / "m.gguf", variant, dtype="BF16", split=True
    ),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_logits_match_transformers(tmp_path, variant, form):
    model = FORMS[form](tmp_path, variant)
    assert error_of(model, variant, "reference") < TOLERANCE
    assert error_of(model, variant, "cpu") < TOLERANCE


def test_no_variant_could_pass_as_another():
    for one, other in itertools.combinations(VARIANTS, 2):
        assert np.abs(np.subtract(GOLDEN[one], GOLDEN[other])).max() > 10 * TOLERANCE, (one, other)


@pytest.mark.parametrize("window", [39, 41])
def test_a_window_that_is_one_out_would_show(tmp_path, window):
    assert error_of(write_folder(tmp_path, "mistral", sliding_window=window), "mistral") > TOLERANCE


ROPE = {"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0}
UNSCALED = {"rope_type": "default", "rope_theta": 500.0}


@pytest.mark.parametrize(
    ("variant", "changes"),
    [
        ("llama", {"rope_scaling": None, "head_dim": None, "sliding_window": 40}),
        ("llama-linear", {"rope_parameters": {"full_attention": ROPE}, "rope_scaling": None}),
        ("llama-linear", {"rope_parameters": ROPE, "rope_scaling": {}, "rope_theta": None}),
        ("llama-linear", {"rope_parameters": UNSCALED, "rope_theta": None}),
        ("qwen3-yarn", {"rope_parameters": UNSCALED, "rope_theta": None}),
        (
            "llama-yarn",
            {
                "rope_scaling": {"type": "yarn", "factor": None},
                "original_max_position_embeddings": 64,
                "max_position_embeddings": 256,
            },
        ),
        (
            "qwen2-window",
            {"layer_types": ["full_attention", "sliding_attention"], "max_window_layers": 0},
        ),
    ],
)
def test_other_spellings_of_a_config(tmp_path, variant, changes):
    config = write_folder(tmp_path, variant) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    assert error_of(tmp_path, variant) < TOLERANCE


@pytest.mark.parametrize("key", ["rope.scale_linear", "rope.scaling.factor"])
def test_older_gguf_keys_for_linear_scaling(tmp_path, key):
    model = write_gguf(tmp_path / "m.gguf", metadata={f"llama.{key}": 4.0})
    assert error_of(model, "llama-linear") < TOLERANCE


def test_gguf_version_2(tmp_path):
    model = write_gguf(tmp_path / "m.gguf")
    model.write_bytes(b"GGUF\2" + model.read_bytes()[5:])
    assert error_of(model, "llama") < TOLERANCE


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize(("quant", "limit"), [("q8_0", 0.01), ("q4_0", 0.6)])
def test_quantising_on_load_stays_close(tmp_path, device, quant, limit):
    model = write_folder(tmp_path, dtype="BF16")
    exact, rounded = (logits.compute(model, TOKENS, device, kind) for kind in ("none", quant))
    assert limit / 100 < logits.divergence(exact, rounded) < limit


def test_a_real_model_matches_transformers(real_model):
    golden = json.loads((GOLDEN_FOLDER / "smollm2_logprobs.json").read_text())
    description, rows = logits.call(real_model, golden["tokens"], "cpu", "none")
    best = np.array(golden["best"])
    logprobs = np.take_along_axis(logits.log_softmax(rows), best, axis=1)
    assert np.abs(logprobs - golden["logprobs"]).max() < 0.05
    assert (rows.argmax(axis=1) == best[:, 0]).mean() >= 0.99
    assert description["name"] == golden["model"]
    assert description["parameters"] == 134_515_008

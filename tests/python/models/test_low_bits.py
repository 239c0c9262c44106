"""GGUF's ternary, one-bit, NVFP4 and FP8 types, and Bonsai's rotations."""

import json

import numpy as np
import pytest

from support.models import converter, hybrid_logits, logits
from support.models import hybrid_models as hybrid
from support.models import low_bit_models as low
from support.models import tiny_models as tiny
from support.models.dense_logits import TOLERANCE
from support.models.family_logits import typical_divergence
from support.models.logits import DAMAGED, UNSUPPORTED, assert_refused
from support.models.quantised_models import digest
from support.paths import GOLDEN_FOLDER
from support.serving import COMPLETE, Server

TOKENS = tiny.random_tokens(7)
DOWN = "blk.0.ffn_down"


@pytest.mark.parametrize(
    ("kind", "recipe"),
    [*((kind, None) for kind in low.KINDS), ("NVFP4", "mixtral"), ("F8_E4M3", "gemma4-experts")],
)
def test_each_type_runs_its_own_numbers(tmp_path, kind, recipe):
    """Gemma 4's experts have scales of their own, in the same tensor as the type's."""
    model, floats = low.write_pair(tmp_path, kind, recipe)
    expected = logits.compute(floats, TOKENS, "reference")
    description, rows = logits.call(model, TOKENS, "reference", "auto")
    assert kind.replace("early", "PQ2_0") in description["run_types"].values()
    assert np.abs(rows - expected).max() < 2e-3
    assert typical_divergence(expected, logits.compute(model, TOKENS)) < 0.01


@pytest.mark.parametrize("kind", low.IN_GGML)
def test_the_blocks_of_these_tests_are_those_of_ggml(kind):
    recorded = json.loads((GOLDEN_FOLDER / "quantised.json").read_text())
    assert digest(low.sample(kind)[1]) == recorded[kind]


@pytest.mark.parametrize(
    ("kind", "name", "replacement", "cause"),
    [
        ("NVFP4", "scale", np.ones(2, np.float32), "ffn_down.scale is not one float for each"),
        ("F8_E4M3", "scale", np.full(1, np.nan, np.float32), "holds nan, which is no scale"),
        ("early", "weight", (42, (256, 384), np.zeros((1536, 18), np.uint8)), "and some of 128"),
        ("Q1_0", "weight", (41, (512, 192), np.zeros((768, 18), np.uint8)), "Q1_0 cannot hold"),
    ],
)
def test_damaged_tensors_are_named(tmp_path, kind, name, replacement, cause):
    model, _ = low.write_pair(tmp_path, kind, **{f"{DOWN}.{name}": replacement})
    assert_refused(model, DAMAGED, cause)


def test_an_early_file_that_is_cut_off_says_so(tmp_path):
    model, _ = low.write_pair(tmp_path, "early")
    model.write_bytes(model.read_bytes()[:-1000])
    assert_refused(model, DAMAGED, "download it again")


# ---- Rotations ----


@pytest.mark.parametrize(
    ("variant", "options"),
    [
        ("qwen35", {}),
        ("qwen35", {"sign_mode": "identity", "listed": ("k_proj.weight", "_z.weight")}),
        ("qwen35moe", {"listed": ("o_proj.weight", "lm_head.weight", "embed_tokens.weight")}),
    ],
)
def test_a_rotated_model_matches_transformers_on_the_plain_one(tmp_path, variant, options):
    folder = low.write_rotated(tmp_path, variant, **options)
    for model in (folder, converter.convert_tiny(folder, {})):
        assert hybrid_logits.error_of(model, variant) < TOLERANCE
    assert hybrid_logits.error_of(model, variant, "reference") < TOLERANCE
    (folder / "hadamard_packing.json").unlink()
    assert hybrid_logits.error_of(folder, variant) > 10 * TOLERANCE


def test_a_rotated_model_is_exact_with_its_head_and_in_stages(tmp_path):
    model = converter.convert_tiny(low.write_rotated(tmp_path), {})
    fields = {"prompt": tiny.random_tokens(70), "max_tokens": 20, "seed": 1, "logprobs": 2}
    with Server(model, "--spec", "off") as server:
        expected = server.ask(COMPLETE, **fields)["choices"]
    with Server(model, "--stages", 2, "--spec", "mtp", "--spec-fixed") as server:
        for _ in range(2):
            assert server.ask(COMPLETE, **fields)["choices"] == expected


KEYS = {
    "version": 1,
    "block_size": 32,
    "transform": "normalized-sylvester-walsh-hadamard",
    "axis": "input-last-dimension",
    "sign_mode": "explicit",
    "sign_widths": [64],
    "sign_values": low.signs_for(64),
    "weight_names": ["blk.1.attn_q.weight"],
}


@pytest.mark.parametrize(
    ("changes", "status", "cause"),
    [
        ({"version": 3}, UNSUPPORTED, "version is 3"),
        ({"version": None}, UNSUPPORTED, "sets prism.hadamard."),
        ({"seed": 7}, UNSUPPORTED, "sets prism.hadamard.seed to 7"),
        ({"transform": "paley"}, UNSUPPORTED, "transform is paley"),
        ({"axis": "output"}, UNSUPPORTED, "axis is output"),
        ({"sign_mode": "seeded"}, UNSUPPORTED, "sign_mode is seeded"),
        ({"block_size": 24}, DAMAGED, "block_size is not a power of two"),
        ({"block_size": 128}, DAMAGED, "no multiple of the block_size"),
        ({"sign_values": [1] * 65}, DAMAGED, "do not add up"),
        ({"sign_widths": [-64]}, DAMAGED, "do not add up"),
        ({"sign_values": [2] * 64}, DAMAGED, "a sign is not 1 or -1"),
        ({"weight_names": None}, DAMAGED, "no weight_names"),
        ({"weight_names": ["blk.9.attn_q.weight"]}, DAMAGED, "lists blk.9.attn_q.weight"),
        ({"weight_names": ["blk.0.ssm_out.weight"]}, DAMAGED, "no signs for the 96 columns"),
        ({"weight_names": ["blk.0.ffn_up_exps.weight"]}, UNSUPPORTED, "up_exps.weight is rotated"),
        ({"weight_names": ["blk.0.ffn_up_shexp.weight"]}, UNSUPPORTED, "shexp.weight is rotated"),
        ({"weight_names": ["output_norm.weight"]}, UNSUPPORTED, "output_norm.weight is rotated"),
    ],
)
def test_rotations_that_cannot_be_applied(tmp_path, changes, status, cause):
    metadata = {f"prism.hadamard.{key}": value for key, value in (KEYS | changes).items()}
    model = hybrid.write_gguf(tmp_path / "m.gguf", "qwen35moe", metadata=metadata)
    assert_refused(model, status, cause)


@pytest.mark.parametrize(
    ("changes", "status", "cause"),
    [
        ({"schema_version": 4}, UNSUPPORTED, "schema_version"),
        ({"signs": {}}, DAMAGED, "no signs"),
        ({"tensors": [{"name": "model.norm.weight", "axis": 0}]}, UNSUPPORTED, "axis is 0"),
        ({"tensors": [{"axis": -1, "role": "other"}]}, UNSUPPORTED, "role is other"),
    ],
)
def test_manifests_that_cannot_be_applied(tmp_path, changes, status, cause):
    assert_refused(low.write_rotated(tmp_path, **changes), status, cause)

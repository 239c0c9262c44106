"""What test_families.py does not reach of the Mamba-2 hybrids: other layouts, and refusals."""

import math

import numpy as np
import pytest

from support.models import family_models as families
from support.models.dense_logits import TOLERANCE
from support.models.family_logits import error_of
from support.models.logits import DAMAGED, UNSUPPORTED, assert_refused


def weights_of(name):
    return families.make_weights(name, families.golden(name)["shapes"])


def test_nemotron_with_stacked_experts_an_mtp_head_and_a_bare_infinity(tmp_path):
    name = "nemotron-latent"
    weights = {key.replace("backbone.", "model."): value for key, value in weights_of(name).items()}
    for part in ("up_proj", "down_proj"):
        members = [weights.pop(f"model.layers.2.mixer.experts.{i}.{part}.weight") for i in range(6)]
        weights[f"model.layers.2.mixer.experts.{part}"] = np.stack(members)
    weights["mtp.layers.0.enorm.weight"] = np.ones(64, np.float32)
    changes = {"num_nextn_predict_layers": 1, "time_step_limit": [0.0, math.inf]}
    model = families.write_files(tmp_path, families.config_of(name) | changes, weights)
    assert error_of(model, name) < TOLERANCE


def test_nemotrons_mtp_block_in_gguf_is_left_out(tmp_path):
    name = "nemotron-experts"
    settings = {"block_count": 4, "nextn_predict_layers": 1}
    settings |= {"attention.head_count_kv": [0, 0, 2, 2], "feed_forward_length": [0, 32, 0, 32]}
    model = families.write_gguf(
        tmp_path / "m.gguf",
        name,
        metadata={f"nemotron_h_moe.{key}": value for key, value in settings.items()},
        tensors={"blk.3.nextn.enorm.weight": np.ones(64, np.float32)},
    )
    assert error_of(model, name) < TOLERANCE


def test_granites_experts_under_transformers_own_names(tmp_path):
    name = "granite-hybrid"
    weights = weights_of(name)
    renames = {"input_linear.weight": "experts.gate_up_proj"}
    renames |= {"output_linear.weight": "experts.down_proj", "router.layer.weight": "router.weight"}
    for layer in range(2):
        for old, new in renames.items():
            stem = f"model.layers.{layer}.block_sparse_moe"
            weights[f"{stem}.{new}"] = weights.pop(f"{stem}.{old}")
    model = families.write_files(tmp_path, families.config_of(name), weights)
    assert error_of(model, name) < TOLERANCE


@pytest.mark.parametrize(
    ("name", "changes", "status", "cause"),
    [
        ("nemotron", {"time_step_limit": [0.001, math.inf]}, UNSUPPORTED, "time_step_limit"),
        ("nemotron", {"time_step_limit": [0, 100]}, UNSUPPORTED, "time_step_limit"),
        ("nemotron", {"mamba_hidden_act": "gelu"}, UNSUPPORTED, "mamba_hidden_act"),
        ("nemotron", {"hybrid_override_pattern": "M*?M"}, UNSUPPORTED, "layer 2 is none of"),
        ("nemotron", {"n_groups": 3}, DAMAGED, "3 groups do not divide 8"),
        ("nemotron", {"ssm_state_size": 18}, UNSUPPORTED, "ssm_state_size is 18"),
        ("granite-hybrid", {"layer_types": ["mamba", "conv"]}, UNSUPPORTED, "layer 1 neither"),
        ("granite-hybrid", {"residual_multiplier": 0}, DAMAGED, "residual_multiplier"),
    ],
)
def test_configs_that_cannot_run(tmp_path, name, changes, status, cause):
    assert_refused(families.write_folder(tmp_path, name, **changes), status, cause)

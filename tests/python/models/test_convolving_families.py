"""What the families with short convolutions need beyond test_families.py."""

import pytest

from support.models.dense_logits import TOLERANCE
from support.models.family_logits import error_of
from support.models.family_models import config_of, write_folder
from support.models.logits import DAMAGED, UNSUPPORTED, assert_refused
from support.models.recipes import FULL


def test_the_published_lfm3_calls_its_proportional_rope_default(tmp_path):
    ropes = config_of("lfm3")["rope_parameters"]
    published = ropes | {FULL: ropes[FULL] | {"rope_type": "default"}}
    assert error_of(write_folder(tmp_path, "lfm3", rope_parameters=published), "lfm3") < TOLERANCE


@pytest.mark.parametrize(
    ("name", "changes", "status", "cause"),
    [
        ("lfm2", {"conv_L_cache": 17}, DAMAGED, "conv_L_cache is 17"),
        ("lfm2", {"full_attn_idxs": 1}, DAMAGED, "full_attn_idxs is 1, and must be a list"),
        ("lfm2-moe", {"use_expert_bias": False}, UNSUPPORTED, "expert_bias"),
        ("lfm3", {"layer_types": ["conv", "mamba"]}, UNSUPPORTED, "gives layer 1 neither"),
    ],
)
def test_configs_that_cannot_run(tmp_path, name, changes, status, cause):
    assert_refused(write_folder(tmp_path, name, **changes), status, cause)

"""What the families with short convolutions need beyond test_families.py."""

import json

import numpy as np
import pytest

from support.models import logits
from support.models.dense_logits import TOLERANCE
from support.models.family_logits import error_of, typical_divergence
from support.models.family_models import (
    config_of,
    golden,
    make_weights,
    write_files,
    write_folder,
    write_gguf,
)
from support.models.logits import DAMAGED, UNSUPPORTED, assert_refused
from support.models.quantised_models import FORMATS, fp8, write_quantised
from support.models.recipes import FULL
from support.models.recipes.inkling import TEXT, text_with
from support.serving import Server
from support.staging import baton, plan, topology

TOKENS = [3, 70, 200, 9, 41]
LOOP = TEXT["loop_config"]


def test_the_published_lfm3_calls_its_proportional_rope_default(tmp_path):
    ropes = config_of("lfm3")["rope_parameters"]
    published = ropes | {FULL: ropes[FULL] | {"rope_type": "default"}}
    assert error_of(write_folder(tmp_path, "lfm3", rope_parameters=published), "lfm3") < TOLERANCE


def test_the_published_inkling_lists_its_sliding_layers_by_number(tmp_path):
    changes = text_with(layer_types=None, local_layer_ids=[0, 2, 4, 6])
    assert error_of(write_folder(tmp_path, "inkling", **changes), "inkling") < TOLERANCE


def test_the_published_inkling_has_experts_in_nvfp4_and_then_in_mxfp8(tmp_path):
    """NVFP4's rows are a whole number of 64."""
    config = config_of("inkling") | text_with(intermediate_size=64)
    floats = make_weights("inkling", golden("inkling")["shapes"])
    tensors = dict(floats)
    for name in [name for name in floats if ".experts." in name]:
        shape = (3, 128 if "w13" in name else 64, 64)
        if ".layers.6." in name:
            parts, floats[name] = fp8(name, shape, 0.1, (1, 32), ".weight_scale", "U8")
        else:
            parts, floats[name] = FORMATS["nvfp4-modelopt"].make(name, shape, 0.1)
            factors = np.frombuffer(parts.pop(".weight_scale_2")[1], np.float32)
            parts[".weight_amax"] = 2688 * factors
            parts[".weight_outer_scale_denominator"] = np.array([2688], np.float32)
            del parts[".input_scale"]
        tensors |= {name + ending.removeprefix(".weight"): part for ending, part in parts.items()}
    model = write_quantised(tmp_path / "published", "nvfp4-modelopt", config, tensors)
    expected = logits.compute(write_files(tmp_path / "floats", config, floats), TOKENS, "reference")
    assert np.abs(logits.compute(model, TOKENS, "reference") - expected).max() < TOLERANCE
    assert typical_divergence(expected, logits.compute(model, TOKENS, quant="auto")) < 0.02

    name = "model.llm.layers.0.mlp.experts.w2_weight_outer_scale_denominator"
    tensors[name] = np.zeros(1, np.float32)
    assert_refused(
        write_quantised(tmp_path / "zero", "nvfp4-modelopt", config, tensors), DAMAGED, name
    )


def test_a_pass_of_a_loop_adds_keys_and_values_but_no_weights(tmp_path):
    def sizes(passes):
        changes = text_with(loop_config=LOOP | {"num_passes": passes})
        model = write_folder(tmp_path, "inkling", **changes)
        whole = json.loads(baton("inspect", model, "--json").stdout)
        stages = plan(model, "--stages", 2, "--layers", f"0-1,1-{3 + 4 * passes}")
        with Server(model) as server:
            loaded = topology(server)["stages"][0]["weight_bytes"]
        weights = whole["weight_bytes"], stages[1]["weight_bytes"], loaded
        return weights, whole["pools"][0]["kv_bytes"]

    (weights, kv), (later_weights, later_kv) = sizes(2), sizes(5)
    assert later_weights == weights and min(weights) > 300_000
    assert later_kv > 2 * kv


def test_inkling_without_its_loop_is_refused(tmp_path):
    model = write_gguf(
        tmp_path / "m.gguf", "inkling", metadata={"general.architecture": "inkling2"}
    )
    assert_refused(model, UNSUPPORTED, '"inkling2", and baton runs')


@pytest.mark.parametrize(
    ("name", "changes", "status", "cause"),
    [
        ("lfm2", {"conv_L_cache": 17}, DAMAGED, "conv_L_cache is 17"),
        ("lfm2", {"full_attn_idxs": 1}, DAMAGED, "full_attn_idxs is 1, and must be a list"),
        ("lfm2-moe", {"use_expert_bias": False}, UNSUPPORTED, "expert_bias"),
        ("lfm3", {"layer_types": ["conv", "mamba"]}, UNSUPPORTED, "gives layer 1 neither"),
        ("inkling", text_with(loop_config=LOOP | {"core_end": 5}), DAMAGED, "whole blocks of 2"),
        ("inkling", text_with(loop_config=LOOP | {"exit_gate": 1}), UNSUPPORTED, "exit_gate"),
        ("inkling", text_with(attn_res_normalize_values=False), UNSUPPORTED, "attn_res_normalize"),
    ],
)
def test_configs_that_cannot_run(tmp_path, name, changes, status, cause):
    assert_refused(write_folder(tmp_path, name, **changes), status, cause)

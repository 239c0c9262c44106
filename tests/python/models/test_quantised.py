"""Folders from GPTQ, AWQ, compressed-tensors, ModelOpt and MLX, and in FP8."""

import json
import re

import numpy as np
import pytest

from support.models import converter, logits
from support.models import family_models as families
from support.models import quantised_models as quantised
from support.models import tiny_models as tiny
from support.models.family_logits import typical_divergence
from support.models.logits import DAMAGED, UNSUPPORTED, assert_refused
from support.models.quantised_models import FORMATS, LLAMA, write_pair, write_quantised
from support.paths import GOLDEN_FOLDER

TOKENS = tiny.random_tokens(7)
DOWN = "model.layers.0.mlp.down_proj"
# Float rounding alone, which may tip a key or a value over in F16. Q8_0 would move logits by 0.05.
SAME_WEIGHTS = 2e-3


def assert_same_model(model, floats):
    expected = logits.compute(floats, TOKENS, "reference")
    assert np.abs(logits.compute(model, TOKENS, "reference") - expected).max() < SAME_WEIGHTS
    assert expected.std() > 0.5
    assert typical_divergence(expected, logits.compute(model, TOKENS, quant="auto")) < 0.01


@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_runs_its_own_numbers(tmp_path, kind):
    recorded = json.loads((GOLDEN_FOLDER / "quantised.json").read_text())
    assert quantised.digest(quantised.sample(kind)[1]) == recorded[kind]
    model, floats = write_pair(tmp_path, kind)
    assert_same_model(model, floats)
    types = logits.describe(model, "q4_0")["run_types"]
    found = {run_type for name, run_type in types.items() if "_proj." in name}
    assert all(each.endswith(FORMATS[kind].run_type.replace("F32", "Q8_0")) for each in found)
    assert len(found) == (4 if kind == "mlx-mixed" else 1)


@pytest.mark.parametrize(
    ("name", "kind", "wanted"),
    [
        ("phi3", "awq", r"(qkv|gate_up)_proj"),
        ("phi3", "gptq-4-v2", r"proj"),
        ("phi3", "packed-4-act-order", r"qkv_proj"),
        ("mixtral", "nvfp4-modelopt", r"\.w[13]\.weight"),
        ("gemma4-experts", "nvfp4-packed", r"gate_up_proj"),
        ("gemma4-experts", "fp8-tensors", r"gate_up_proj"),
        ("gemma4-experts", "fp8-blocks", r"_proj"),
        ("deepseek4", "fp8-ue8m0", r"\.attn\.w"),
        ("deepseek4", "fp4-deepseek", r"\.experts\."),
    ],
)
def test_fused_matrices_and_stacks_of_experts(tmp_path, monkeypatch, name, kind, wanted):
    narrow = {
        "awq": quantised.variant(FORMATS["awq"].config, "", quantised.awq, 32),
        "packed-4-act-order": quantised.variant(
            quantised.PACKED, "", quantised.packed, 4, 32, act_order=True
        ),
    }
    monkeypatch.setitem(FORMATS, kind, narrow.get(kind, FORMATS[kind]))
    weights = families.make_weights(name, families.golden(name)["shapes"])
    assert any(re.search(wanted, key) for key in weights)
    assert_same_model(*write_pair(tmp_path, kind, families.config_of(name), weights, wanted=wanted))


def test_experts_in_act_order_are_rounded_to_eight_bits(tmp_path, monkeypatch):
    monkeypatch.setitem(FORMATS, "gptq", quantised.with_gptq(4, 32, "", act_order=True))
    weights = families.make_weights("mixtral", families.golden("mixtral")["shapes"])
    config = families.config_of("mixtral")
    model, floats = write_pair(tmp_path, "gptq", config, weights, wanted=r"proj|\.w\d")
    assert_same_model(model, floats)
    exact, rounded = (logits.compute(model, TOKENS, "reference", q) for q in ("none", "auto"))
    assert 1e-7 < typical_divergence(exact, rounded) < 1e-3
    types = logits.describe(model)["run_types"]
    assert {kind for name, kind in types.items() if "_proj." in name} == {"INT4_32"}


@pytest.mark.parametrize("name", ["mixtral", "gpt-oss", "gemma4-experts", "qwen35moe"])
def test_models_as_mlx_names_them(tmp_path, name):
    config, weights = quantised.plain_model(name)
    renamed = quantised.as_mlx(config, weights)
    assert renamed.keys() != weights.keys()
    model, floats = write_pair(tmp_path, "mlx-4-32", config, renamed)
    assert_same_model(model, floats)
    plain = families.write_files(tmp_path / "plain", config, weights)
    unquantised = families.write_files(tmp_path / "renamed", config, renamed)
    np.testing.assert_array_equal(*(logits.compute(m, TOKENS) for m in (plain, unquantised)))


@pytest.mark.parametrize("kind", ["gptq-4", "awq"])
def test_a_quantised_head(tmp_path, kind):
    assert_same_model(*write_pair(tmp_path, kind, wanted="lm_head"))


@pytest.mark.parametrize("kind", ["nvfp4-modelopt", "nvfp4-packed"])
def test_the_converters_gguf_of_an_nvfp4_folder(tmp_path, kind):
    groups = {"config_groups": {}} if "packed" in kind else {}
    tensors, floats = quantised.quantise(kind, quantised.llama_weights())
    model = converter.convert_tiny(
        write_quantised(tmp_path / "in", kind, LLAMA, tensors, **groups), {}
    )
    assert "NVFP4" in logits.describe(model)["run_types"].values()
    assert_same_model(model, families.write_files(tmp_path / "floats", LLAMA, floats))


@pytest.mark.parametrize("kind", ["fp8-blocks", "nvfp4-modelopt"])
def test_latent_attention_transposes_its_matrix(tmp_path, kind):
    config, weights = quantised.plain_model("deepseek-v3")
    pair = write_pair(tmp_path, kind, config, weights, wanted="kv_b_proj")
    rounded, exact = (logits.compute(model, TOKENS, "reference", "none") for model in pair)
    assert typical_divergence(exact, rounded) < 1e-4  # Blocks cannot be transposed, and get Q8_0.


def test_what_only_a_gpu_kernel_would_read_is_passed_over(tmp_path):
    tensors, _ = quantised.quantise("gptq-4", quantised.llama_weights())
    plain = write_quantised(tmp_path / "plain", "gptq-4", LLAMA, tensors)
    one, attention = np.ones(1, np.float32), "model.layers.0.self_attn"
    tensors[f"{DOWN}.bias"] = np.zeros(256, np.float32)
    tensors |= dict.fromkeys([f"{attention}.k_scale", f"{attention}.v_proj.v_scale"], one)
    model = write_quantised(tmp_path / "more", "gptq-4", LLAMA, tensors)
    np.testing.assert_array_equal(*(logits.compute(m, TOKENS) for m in (plain, model)))


def test_groups_of_unequal_sizes_still_run(tmp_path):
    tensors, floats = quantised.quantise("gptq-4-act-order", quantised.llama_weights())
    groups = tensors[f"{DOWN}.g_idx"] = quantised.draw("groups", (384,), 6).astype(np.int32)
    size = 1.7 * quantised.llama_weights()[f"{DOWN}.weight"].std()
    numbers = quantised.integers(DOWN, (256, 384), size, 4, 64)
    floats[f"{DOWN}.weight"] = quantised.values_of(*numbers, groups)
    model = write_quantised(tmp_path / "model", "gptq-4-act-order", LLAMA, tensors)
    assert_same_model(model, families.write_files(tmp_path / "floats", LLAMA, floats))


def floats_of(*shape, value=1):
    return np.full(shape, value, np.float32)


@pytest.mark.parametrize(
    ("kind", "ending", "replacement", "status", "cause"),
    [
        ("gptq-4", "qzeros", None, DAMAGED, f"no tensor {DOWN}.qzeros"),
        ("gptq-4", "scales", None, DAMAGED, f"no tensor {DOWN}.scales"),
        ("gptq-4", "scales", floats_of(5, 256), DAMAGED, "scales does not fit"),
        ("gptq-4", "scales", floats_of(3, 128), DAMAGED, "scales does not fit"),
        ("gptq-4", "scales", floats_of(0, 256), DAMAGED, "scales does not fit"),
        ("gptq-4", "qweight", np.ones((50, 256), np.int32), DAMAGED, "matrix of 256 x 384"),
        ("gptq-4", "g_idx", np.full(384, 3, np.int32), DAMAGED, "in group 3, and there are 3"),
        ("gptq-4", "g_idx", np.zeros(384, np.int64), UNSUPPORTED, "g_idx is I64"),
        ("gptq-4", "bias", floats_of(256), UNSUPPORTED, "bias, which baton's llama does not use"),
        ("awq", "qweight", np.ones((256, 48), np.int32), DAMAGED, "qweight does not fit"),
        ("mlx-4", "biases", None, DAMAGED, f"no tensor {DOWN}.biases"),
        ("mlx-4", "scales", None, UNSUPPORTED, "U32, and baton runs integers only beside"),
        ("mlx-nvfp4", "global_scale", floats_of(1), UNSUPPORTED, "global_scale, which"),
        ("fp8-blocks", "weight_scale_inv", None, DAMAGED, "F8_E4M3, and has no scales"),
        ("fp8-tensors", "weight_scale", floats_of(2), DAMAGED, "weight_scale does not fit"),
        ("nvfp4-modelopt", "weight_scale_2", None, DAMAGED, f"no tensor {DOWN}.weight_scale_2"),
        ("nvfp4-modelopt", "weight_scale_2", floats_of(2), DAMAGED, "not one float for each"),
        ("nvfp4-modelopt", "pre_quant_scale", floats_of(384), UNSUPPORTED, "pre_quant_scale"),
        ("nvfp4-packed", "weight_global_scale", floats_of(1, value=0), DAMAGED, "0, which is no"),
    ],
)
def test_damaged_parts_are_named(tmp_path, kind, ending, replacement, status, cause):
    tensors, _ = quantised.quantise(kind, quantised.llama_weights(), "down_proj")
    tensors = {
        k: v for k, v in (tensors | {f"{DOWN}.{ending}": replacement}).items() if v is not None
    }
    assert_refused(write_quantised(tmp_path, kind, LLAMA, tensors), status, cause)


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("gptq-4", "checkpoint_format", "marlin"),
        ("gptq-4", "group_size", 96),
        ("gptq-4", "rotation", "hadamard"),
        ("awq", "version", "gemv"),
        ("fp8-blocks", "weight_block_size", [128, 96]),
        ("packed-4", "format", "marlin-24"),
        ("packed-4", "transform_config", {"config_groups": {"v": {"type": "hadamard"}}}),
        ("packed-4", "sparsity_config", {"format": "sparse-24-bitmask"}),
        ("mlx-4", "model.norm", {"mode": "new"}),
    ],
)
def test_settings_that_the_tensors_would_hide_are_refused(tmp_path, kind, key, value):
    model = write_quantised(tmp_path, kind, LLAMA, {}, **{key: value})
    inner = next(iter(value)) if key in ("sparsity_config", "model.norm") else key
    assert_refused(model, UNSUPPORTED, f"sets {inner} to")

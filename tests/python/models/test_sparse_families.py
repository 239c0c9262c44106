"""What test_families.py does not reach of DeepSeek-V4 and Qwen4: published layouts and refusals."""

import re

import numpy as np
import pytest

from support.models import converter
from support.models import family_models as families
from support.models import quantised_models as quantised
from support.models.dense_logits import TOLERANCE
from support.models.family_logits import compute, error_of, typical_divergence
from support.models.family_models import golden, write_folder, write_gguf
from support.models.logits import DAMAGED, UNSUPPORTED, assert_refused
from support.models.recipes.deepseek4 import FP4_EXPONENT, fp4_codes

FP8 = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
HASHES = "model.layers.0.ple.ple_embedding"
ROUTES = "model.layers.0.ffn.gate.tid2eid"


def weights_of(name):
    return families.make_weights(name, golden(name)["shapes"])


def published_name(name):
    name = name.removeprefix("model.").replace("embed_tokens", "embed")
    return name.replace("hc_head.hc_", "hc_head_").replace("attn.norm", "attn.kv_norm")


def published_weights(*, in_fp4):
    weights = {published_name(name): values for name, values in weights_of("deepseek4").items()}
    for name in [name for name in weights if in_fp4 and ".experts." in name]:
        codes = fp4_codes(weights[name])
        weights[name] = (codes[:, ::2] | codes[:, 1::2] << 4).view(np.int8)
        scales = np.full((len(codes), codes.shape[1] // 32), 127 + FP4_EXPONENT, np.uint8)
        weights[re.sub("weight$", "scale", name)] = scales
    weights["mtp.0.norm.weight"] = np.ones(64, np.float32)
    return weights


def published_deepseek4(folder, *, in_fp4):
    weights = published_weights(in_fp4=in_fp4)
    return families.write_files(folder, families.config_of("deepseek4"), weights)


def test_deepseek4_runs_under_its_published_names(tmp_path):
    assert error_of(published_deepseek4(tmp_path, in_fp4=False), "deepseek4") < TOLERANCE


def test_deepseek4_runs_from_the_converters_file(tmp_path):
    """On the CPU, its FP4 experts meet eight-bit activations."""
    model = converter.convert_tiny(published_deepseek4(tmp_path, in_fp4=True), {})
    assert error_of(model, "deepseek4", "reference") < TOLERANCE
    expected = compute(model, "deepseek4", "reference")
    assert typical_divergence(expected, compute(model, "deepseek4")) < 1e-3


def test_deepseek4_runs_in_fp4_and_fp8_as_published(tmp_path):
    floats, stored = published_weights(in_fp4=False), published_weights(in_fp4=True)
    stored |= {name: ("F8_E8M0", v) for name, v in stored.items() if re.search(r"w\d\.scale", name)}
    stems = [
        name[:-7] for name in floats if re.search(r"(\.w(q_|o_|kv)\w*|shared.*)\.weight", name)
    ]
    stems = [stem for stem in stems if "compressor" not in stem]
    assert len(stems) > 20
    for stem in stems:
        values = floats[f"{stem}.weight"]
        parts, floats[f"{stem}.weight"] = quantised.fp8(
            stem, values.shape, values.std(), (128, 128), ".scale", "F8_E8M0"
        )
        stored |= {stem + ending: part for ending, part in parts.items()}
    config = families.config_of("deepseek4")
    expected = compute(
        families.write_files(tmp_path / "a", config, floats), "deepseek4", "reference"
    )
    config |= {"quantization_config": FP8 | {"scale_fmt": "ue8m0"}, "expert_dtype": "fp4"}
    model = families.write_files(tmp_path / "b", config, stored)
    np.testing.assert_array_equal(compute(model, "deepseek4", "reference"), expected)
    assert typical_divergence(expected, compute(model, "deepseek4", quant="auto")) < 0.01


def test_a_table_of_ngrams_may_be_in_fp8(tmp_path):
    floats, stored = weights_of("qwen4-exp"), weights_of("qwen4-exp")
    table = f"{HASHES}.ngram_embedding"
    for name in [name for name in floats if name.startswith(table)]:
        codes = quantised.draw(name, floats[name].shape, 127)
        floats[name] = quantised.from_e4m3(codes) / 256
        stored[name] = ("F8_E4M3", codes.astype(np.uint8))
    config = families.config_of("qwen4-exp")
    expected = compute(families.write_files(tmp_path / "a", config, floats), "qwen4-exp")
    config |= {"quantization_config": FP8}
    assert_refused(families.write_files(tmp_path / "b", config, stored), DAMAGED, "has no scales")
    stored[f"{table}.weight_scale"] = np.array([1 / 256], np.float32)
    model = families.write_files(tmp_path / "c", config, stored)
    np.testing.assert_array_equal(compute(model, "qwen4-exp"), expected)


def test_qwen4_moe_is_flash_next_by_another_name(tmp_path):
    changes = {"model_type": "qwen4_moe_text", "architectures": ["Qwen4MoeForCausalLM"]}
    assert error_of(write_folder(tmp_path, "qwen4-exp", **changes), "qwen4-exp") < TOLERANCE


def test_a_table_of_ngrams_may_be_whole_and_have_a_scale(tmp_path):
    weights = weights_of("qwen4-exp")
    table = f"{HASHES}.ngram_embedding"
    shards = [weights.pop(f"{table}.shard_{i}.weight") for i in range(3)]
    weights[f"{table}.weight"] = np.concatenate(shards) * 1024
    weights[f"{table}.weight_scale"] = np.array([1 / 1024], np.float32)
    model = families.write_files(tmp_path / "whole", families.config_of("qwen4-exp"), weights)
    expected = compute(write_folder(tmp_path / "shards", "qwen4-exp"), "qwen4-exp")
    np.testing.assert_array_equal(compute(model, "qwen4-exp"), expected)


@pytest.mark.parametrize(
    ("name", "tensor", "change", "cause"),
    [
        ("deepseek4", ROUTES, lambda values: values + 1, "different experts below 4"),
        ("deepseek4", ROUTES, np.zeros_like, "different experts below 4"),
        ("deepseek4", ROUTES, np.float32, "must be I32 or I64"),
        ("qwen4-exp", f"{HASHES}.ngram_heads_offsets", np.zeros_like, "end to end"),
        ("qwen4-exp", f"{HASHES}.layer_multipliers", np.negative, "overflows the hashes"),
        (
            "qwen4-exp",
            f"{HASHES}.ngram_embedding.shard_1.weight",
            lambda v: v[1:],
            "differ in size",
        ),
        ("qwen4-exp", f"{HASHES}.ngram_embedding.shard_2.weight", lambda v: v[9:], "need 420"),
    ],
)
def test_damaged_tables_are_refused(tmp_path, name, tensor, change, cause):
    weights = weights_of(name)
    weights[tensor] = change(weights[tensor])
    assert_refused(
        families.write_files(tmp_path, families.config_of(name), weights), DAMAGED, cause
    )


@pytest.mark.parametrize(
    ("name", "changes", "status", "cause"),
    [
        (
            "deepseek4",
            {"compress_ratios": [4, 64, 0]},
            UNSUPPORTED,
            "compress_ratios gives layer 1",
        ),
        ("deepseek4", {"num_hash_layers": 2}, DAMAGED, "layers.1.ffn.gate.tid2eid"),
        ("qwen4", {"indexer_compress_ratio": 6}, UNSUPPORTED, "pools 6 positions"),
        ("qwen4", {"indexer_budget": 20}, DAMAGED, "no whole number of groups"),
        ("qwen4", {"output_gate_type": "gelu"}, UNSUPPORTED, "output_gate_type"),
        ("qwen4-exp", {"ple_layer_ids": []}, UNSUPPORTED, "ple"),
    ],
)
def test_configs_that_cannot_run(tmp_path, name, changes, status, cause):
    assert_refused(write_folder(tmp_path, name, **changes), status, cause)


def test_a_gguf_with_too_few_hashes_is_refused(tmp_path):
    metadata = {"qwen4exp.ple.head_vocab_sizes": [101]}
    model = write_gguf(tmp_path / "m.gguf", "qwen4-exp", metadata=metadata)
    assert_refused(model, DAMAGED, "ple.head_vocab_sizes is not a list of 4")

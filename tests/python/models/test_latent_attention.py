"""The layouts that DeepSeek's and GLM's files come in, beyond what today's converter writes."""

import gguf
import numpy as np
import pytest

from support.models import family_models as families
from support.models import tiny_models as tiny
from support.models.dense_logits import TOLERANCE
from support.models.family_logits import compute, error_of, typical_divergence
from support.models.family_models import golden, write_folder, write_gguf
from support.models.logits import DAMAGED, UNSUPPORTED, assert_refused
from support.models.recipes.latent import GLM5_TEXT

GLM = "glm4-moe-lite"
HEAD_SIZES = {"attention.key_length": 40, "attention.value_length": 24}


def write_unsplit(path, name, dtype):
    """As the converter wrote them before llama.cpp cached the latent."""
    split, tensors = families.gguf_tensors(name), {}
    for layer in range(2):
        keys, values = (f"blk.{layer}.attn_{part}_b.weight" for part in "kv")
        both = np.concatenate([split[keys].transpose(0, 2, 1), split[values]], axis=1)
        tensors |= {keys: None, values: None, f"blk.{layer}.attn_kv_b.weight": np.vstack(both)}
    sizes = HEAD_SIZES | {f"{key}_mla": None for key in HEAD_SIZES} | {"attention.head_count_kv": 4}
    metadata = {f"deepseek2.{key}": value for key, value in sizes.items()}
    return write_gguf(path, name, dtype=dtype, metadata=metadata, tensors=tensors)


def test_one_matrix_for_keys_and_values_changes_no_bit(tmp_path):
    name = "deepseek-v2"
    unsplit = write_unsplit(tmp_path / "m.gguf", name, "F32")
    assert np.array_equal(compute(unsplit, name), compute(families.converted(name), name))


def test_a_quantised_matrix_for_keys_and_values_is_transposed(tmp_path):
    name = "deepseek-v2"
    model = write_unsplit(tmp_path / "m.gguf", name, "Q8_0")
    kinds = {tensor.name: tensor.tensor_type for tensor in gguf.GGUFReader(model).tensors}
    assert kinds["blk.0.attn_kv_b.weight"] == gguf.GGMLQuantizationType.Q8_0
    assert typical_divergence(compute(families.converted(name), name), compute(model, name)) < 0.01


def test_a_folder_is_quantised_as_the_converter_would(tmp_path):
    rounded = compute(write_folder(tmp_path, GLM), GLM, quant="q8_0")
    assert 1e-6 < typical_divergence(compute(tmp_path, GLM), rounded) < 0.01


def test_the_matrices_as_mlx_saves_them(tmp_path):
    weights, split = families.make_weights(GLM, golden(GLM)["shapes"]), families.gguf_tensors(GLM)
    for layer in range(2):
        stem = f"model.layers.{layer}.self_attn"
        del weights[f"{stem}.kv_b_proj.weight"]
        weights[f"{stem}.embed_q.weight"] = split[f"blk.{layer}.attn_k_b.weight"]
        weights[f"{stem}.unembed_out.weight"] = split[f"blk.{layer}.attn_v_b.weight"]
    model = families.write_files(tmp_path, families.config_of(GLM), weights)
    assert error_of(model, GLM) < TOLERANCE


def test_the_file_from_ollama(tmp_path):
    """It has its own architecture, and the two pairs of head sizes the other way round."""
    settings = {
        key.removeprefix("deepseek2."): value
        for key, value in families.gguf_metadata(GLM).items()
        if key.startswith("deepseek2.") and "group" not in key
    }
    settings |= {f"{key}_mla": settings[key] for key in HEAD_SIZES} | HEAD_SIZES
    settings |= {"attention.head_count_kv": 4, "expert_gating_func": 2}
    metadata = {f"glm4moelite.{key}": value for key, value in settings.items()}
    metadata |= {"general.architecture": "glm4moelite"} | tiny.gguf_tokenizer(len(tiny.TOKENS))
    model = tiny.write_gguf_file(tmp_path / "m.gguf", metadata, families.gguf_tensors(GLM), "F32")
    assert error_of(model, GLM) < TOLERANCE


def test_mtp_layers_are_left_out(tmp_path):
    junk = np.ones((3, 32), np.float32)
    weights = families.make_weights(GLM, golden(GLM)["shapes"])
    weights |= {f"model.layers.2.{part}.weight": junk for part in ("eh_proj", "mlp.gate")}
    config = families.config_of(GLM) | {"num_nextn_predict_layers": 1}
    assert error_of(families.write_files(tmp_path / "folder", config, weights), GLM) < TOLERANCE
    metadata = {"deepseek2.block_count": 3, "deepseek2.nextn_predict_layers": 1}
    tensors = {"blk.2.nextn.eh_proj.weight": junk}
    model = write_gguf(tmp_path / "m.gguf", GLM, metadata=metadata, tensors=tensors)
    assert error_of(model, GLM) < TOLERANCE


@pytest.mark.parametrize(
    ("name", "changes", "status", "cause"),
    [
        (GLM, {"kv_lora_rank": 48}, UNSUPPORTED, "kv_lora_rank is 48"),
        (GLM, {"qk_rope_head_dim": 7}, DAMAGED, "cannot pair up 7"),
        (GLM, {"v_head_dim": 32}, DAMAGED, "kv_b_proj.weight is 224 x 64"),
        (GLM, {"model_type": "kimi_k2"}, UNSUPPORTED, '"kimi_k2"'),
        *(
            ("glm5", {"text_config": GLM5_TEXT | {key: value}}, UNSUPPORTED, key)
            for key, value in [
                ("indexer_types", ["full", "shared"]),
                ("index_kpool_always_select_tail", False),
                ("qk_rope_head_dim", 8),
            ]
        ),
        ("deepseek-v2", {"topk_method": "gready"}, UNSUPPORTED, "topk_method is gready"),
        ("deepseek-v2", {"norm_topk_prob": True}, UNSUPPORTED, "norm_topk_prob"),
    ],
)
def test_configs_that_cannot_run(tmp_path, name, changes, status, cause):
    assert_refused(write_folder(tmp_path, name, **changes), status, cause)


@pytest.mark.parametrize(
    ("metadata", "status", "cause"),
    [
        ({"deepseek2.attention.key_length_mla": 8}, DAMAGED, "leave none of a head of 8"),
        ({"deepseek2.attention.temperature_scale": 0.1}, UNSUPPORTED, "temperature_scale"),
    ],
)
def test_files_that_cannot_run(tmp_path, metadata, status, cause):
    assert_refused(write_gguf(tmp_path / "m.gguf", GLM, metadata=metadata), status, cause)

"""Settings that converters misname or leave out, and settings that baton does not apply."""

import json
import math

import gguf
import numpy as np
import pytest

from support.models import dense_logits as dense
from support.models import family_models as families
from support.models import hybrid_models, logits
from support.models import tiny_models as tiny
from support.models.dense_logits import TOLERANCE
from support.models.family_logits import compute, error_of
from support.models.logits import UNSUPPORTED, assert_refused, describe

# ---- Ollama's files ----

UNSCALED = dict.fromkeys(["gemma3.rope.scaling.type", "gemma3.rope.scaling.factor"])
NO_BASES = dict.fromkeys(["gemma3.rope.freq_base", "gemma3.rope.freq_base_swa"])
FIRST_CONVERTER = (
    UNSCALED
    | NO_BASES
    | {
        "gemma3.rope.global.freq_base": 500.0,
        "gemma3.rope.local.freq_base": 10000.0,
        "gemma3.final_logit_softcapping": 30.0,
    }
)
LONG = {"gemma3.context_length": 131072}


def gemma3(path, metadata, tensors=()):
    return families.write_gguf(path / "m.gguf", "gemma3", metadata=metadata, tensors=tensors)


@pytest.mark.parametrize(
    "metadata", [FIRST_CONVERTER, UNSCALED | {"gemma3.rope.local.freq_base": 10000.0}]
)
def test_ollamas_gemma3_matches_transformers(tmp_path, metadata):
    assert error_of(gemma3(tmp_path, metadata | LONG), "gemma3") < TOLERANCE


def test_ollamas_small_gemma3_is_not_scaled(tmp_path):
    ollamas = compute(
        gemma3(tmp_path, FIRST_CONVERTER | {"gemma3.context_length": 32768}), "gemma3"
    )
    assert np.array_equal(ollamas, compute(gemma3(tmp_path, UNSCALED | LONG), "gemma3"))


def test_ollamas_gemma3_with_images_states_no_rope_at_all(tmp_path):
    epsilon = "gemma3.attention.layer_norm_rms_epsilon"
    vision = {"gemma3.mm.tokens_per_image": 256, "gemma3.vision.block_count": 27, epsilon: None}
    towers = dict.fromkeys(["v.post_layernorm.weight", "mm.mm_soft_emb_norm.weight"], np.ones(8))
    ollamas = compute(gemma3(tmp_path, UNSCALED | NO_BASES | LONG | vision, towers), "gemma3")
    stated = gemma3(tmp_path, {"gemma3.rope.freq_base": 1e6, epsilon: 1e-6})
    assert np.array_equal(ollamas, compute(stated, "gemma3"))


def test_ollamas_names_for_yarn_and_for_experts(tmp_path):
    betas = {"yarn_beta_fast": None, "yarn_beta_slow": None, "beta_fast": 4.0, "beta_slow": 0.5}
    metadata = {f"llama.rope.scaling.{key}": value for key, value in betas.items()}
    model = tiny.write_gguf(tmp_path / "m.gguf", "llama-yarn-betas", metadata=metadata)
    assert dense.error_of(model, "llama-yarn-betas") < TOLERANCE
    metadata = {"qwen3moe.norm_top_k_prob": False}
    model = families.write_gguf(tmp_path / "m.gguf", "qwen3-moe", metadata=metadata)
    folder = families.write_folder(tmp_path, "qwen3-moe", norm_topk_prob=False)
    assert np.abs(compute(model, "qwen3-moe") - compute(folder, "qwen3-moe")).max() < TOLERANCE


@pytest.mark.parametrize("key", ["ssm.v_head_reordered", "rope.mrope_interleaved"])
def test_ollamas_qwen35_runs_only_in_the_usual_layout(tmp_path, key):
    path = tmp_path / "m.gguf"
    describe(with_metadata(hybrid_models.write_gguf(path, "qwen35"), {f"qwen35.{key}": True}))
    other = with_metadata(hybrid_models.write_gguf(path, "qwen35"), {f"qwen35.{key}": False})
    assert_refused(other, UNSUPPORTED, key)


def with_metadata(path, changes):
    reader = gguf.GGUFReader(path)
    metadata = {k: v.contents() for k, v in reader.fields.items() if not k.startswith("GGUF.")}
    tensors = {tensor.name: np.array(tensor.data) for tensor in reader.tensors}
    return tiny.write_gguf_file(path.with_name("changed.gguf"), metadata | changes, tensors, "F32")


# ---- What is left out ----


def test_gpt_oss_is_scaled_by_yarn_unless_it_says_otherwise(tmp_path):
    untyped = {"gpt-oss.rope.scaling.type": None}
    model = families.write_gguf(tmp_path / "m.gguf", "gpt-oss", metadata=untyped)
    assert error_of(model, "gpt-oss") < TOLERANCE
    published = tiny.YARN | {"factor": 32, "original_max_position_embeddings": 4096}
    stated, unstated = (
        compute(families.write_folder(tmp_path, "gpt-oss", rope_scaling=scaling), "gpt-oss")
        for scaling in (published | {"truncate": False}, None)
    )
    assert np.array_equal(stated, unstated)


def test_the_first_gemma2_files_have_no_caps_or_window(tmp_path):
    published = {
        "gemma2.attn_logit_softcapping": 50.0,
        "gemma2.final_logit_softcapping": 30.0,
        "gemma2.attention.sliding_window": 4096,
    }
    found = []
    for metadata in (published, dict.fromkeys(published)):
        metadata = metadata | {"gemma2.context_length": 8192}
        model = families.write_gguf(tmp_path / "m.gguf", "gemma2", metadata=metadata)
        found.append(compute(model, "gemma2"))
        assert describe(model)["windows"] == [4096, 0]
    assert np.array_equal(*found)


def test_gpt2_may_name_its_heads_as_other_families_do(tmp_path):
    model = families.write_folder(tmp_path, "gpt2", n_head=2, num_attention_heads=4)
    assert error_of(model, "gpt2") < TOLERANCE


def hollow_gguf(path, architecture, width, hidden, context, settings):
    """One layer of a published shape. Its weights are a hole in the file."""
    square, norm = (width, width), (width,)
    shapes = {"attn_norm": norm, "ffn_norm": norm, "attn_output": square}
    shapes |= {"attn_qkv": (3 * width, width), "ffn_down": (width, hidden)}
    if architecture == "phi3":
        shapes["ffn_up"] = (2 * hidden, width)
    else:
        shapes["ffn_up"] = shapes["ffn_gate"] = (hidden, width)
    shapes = {f"blk.0.{name}": shape for name, shape in shapes.items()}
    shapes |= {"token_embd": (len(tiny.TOKENS), width), "output_norm": norm}
    sizes = {"embedding_length": width, "feed_forward_length": hidden, "context_length": context}
    settings = sizes | {"block_count": 1, "attention.head_count": 32} | settings
    writer = gguf.GGUFWriter(path, architecture)
    metadata = {f"{architecture}.{key}": value for key, value in settings.items()}
    tiny.add_metadata(writer, metadata | tiny.gguf_tokenizer(len(tiny.TOKENS)))
    for name, shape in shapes.items():
        writer.add_tensor_info(f"{name}.weight", shape, np.dtype(np.float16), 2 * math.prod(shape))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("ab") as file:
        file.truncate(file.tell() + 32 + 2 * sum(map(math.prod, shapes.values())))
    return path


PUBLISHED = {
    "Mistral 7B v0.1": (4096, "llama", 4096, 14336, 32768, {"rope.freq_base": 1e4}),
    "OpenChat 3.5": (4096, "llama", 4096, 14336, 8192, {"rope.freq_base": 1e4}),
    "H2O-Danube": (4096, "llama", 2560, 6912, 16384, {"rope.freq_base": 1e4}),
    "Phi-3-mini-4k": (2047, "phi3", 3072, 8192, 4096, {}),
    "Phi-3 that says it has none": (0, "phi3", 3072, 8192, 4096, {"attention.sliding_window": 0}),
    "Mistral 7B v0.2": (0, "llama", 4096, 14336, 32768, {"rope.freq_base": 1e6}),
    "Yarn-Mistral": (0, "llama", 4096, 14336, 32768, {"rope.scaling.factor": 16.0}),
    "H2O-Danube2": (0, "llama", 2560, 6912, 8192, {"rope.freq_base": 1e4}),
    "Llama 3 8B": (0, "llama", 4096, 14336, 8192, {"rope.freq_base": 5e5}),
    "Llama 2 7B at 32K": (0, "llama", 4096, 11008, 32768, {"rope.freq_base": 1e4}),
    "Qwen2.5 7B": (0, "qwen2", 3584, 18944, 32768, {"rope.freq_base": 1e6}),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_model_gets_back_its_window_and_keeps_its_context(tmp_path, name):
    window, *shape = PUBLISHED[name]
    found = describe(hollow_gguf(tmp_path / "m.gguf", *shape))
    assert (found["windows"], found["trained_context"]) == ([window], shape[3])


def test_a_mistral_of_another_shape_is_known_by_its_name(tmp_path):
    changes = {"max_position_embeddings": 8192, "rope_theta": 10000.0}
    folder = tiny.write_folder(tmp_path, model_type="mistral", **changes)
    file = tiny.write_gguf(tmp_path / "m.gguf", metadata={"general.name": "My-Mistral"}, **changes)
    tokens = tiny.random_tokens(4200)
    error = logits.compute(file, tokens)[-1] - logits.compute(folder, tokens)[-1]
    assert np.abs(error).max() < TOLERANCE


USUAL_MAGNITUDE = 1 + 0.1 * math.log(tiny.YARN["factor"])


@pytest.mark.parametrize(
    ("factor", "extrapolation", "runs"),
    [
        (USUAL_MAGNITUDE, None, True),
        (1 / USUAL_MAGNITUDE, None, True),
        (1.0, 1.0, True),
        (1.0, None, False),
        (0.8, None, False),
    ],
)
def test_yarns_attention_factor_in_gguf(tmp_path, factor, extrapolation, runs):
    metadata = {
        "llama.rope.scaling.yarn_attn_factor": factor,
        "llama.rope.scaling.yarn_ext_factor": extrapolation,
    }
    model = tiny.write_gguf(tmp_path / "m.gguf", "llama-yarn", metadata=metadata)
    if runs:
        assert dense.error_of(model, "llama-yarn") < TOLERANCE
    else:
        assert_refused(model, UNSUPPORTED, "yarn_attn_factor")


def test_a_linear_factor_under_both_names_counts_once(tmp_path):
    metadata = {"llama.rope.scale_linear": 4.0}
    model = tiny.write_gguf(tmp_path / "m.gguf", "llama-linear", metadata=metadata)
    assert dense.error_of(model, "llama-linear") < TOLERANCE


# ---- What baton does not apply ----


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("prism.hadamard.weight_names", ["blk.0.attn_q.weight"]),
        ("prism.hadamard.sign_values", [1, -1] * 4000),
        ("llama.attention.max_alibi_bias", 8.0),
        ("llama.attention.clamp_kqv", 8.0),
        ("llama.attention.scale", 1.0),
        ("llama.attention.rope_pattern", [True, False]),
        ("llama.attn_logit_softcapping", 50.0),
        ("llama.final_logit_softcapping", 30.0),
        ("llama.logit_scale", 0.0625),
        ("llama.embedding_scale", 12.0),
        ("llama.residual_scale", 0.22),
        ("llama.expert_weights_scale", 2.5),
        ("llama.expert_weights_norm", False),
        ("llama.expert_gating_func", 2),
        ("llama.hidden_activation", "relu"),
        ("llama.rope.freq_base_swa", 100.0),
        ("llama.rope.scaling.yarn_log_multiplier", 0.1),
        ("llama.rope.scaling.yarn_ext_factor", 0.0),
        ("llama.use_parallel_residual", True),
        ("llama.not_yet_invented", 3),
    ],
    ids=lambda value: str(value)[:40],
)
def test_gguf_metadata_that_changes_the_maths_is_refused(tmp_path, key, value):
    model = tiny.write_gguf(tmp_path / "m.gguf", metadata={key: value})
    assert_refused(model, UNSUPPORTED, key.removeprefix("llama."))


def test_harmless_gguf_metadata_changes_no_bit(tmp_path):
    metadata = {
        "general.quantized_by": "someone",
        "general.tags": ["chat"],
        "quantize.imatrix.chunks_count": 125,
        "training.epochs": 3,
        "llama.note": "merged on a Tuesday",
        "llama.tensor_data_layout": "Meta AI original pth",
        "llama.vocab_size": 320,
        "llama.attention.head_dim": 16,
        "llama.attention.layer_norm_epsilon": 1e-5,
        "llama.attention.clamp_kqv": 0.0,
        "llama.attention.rope_pattern": [True, True],
        "llama.expert_used_count": 0,
        "llama.expert_weights_scale": 0.0,
        "llama.logit_scale": 1.0,
        "llama.rope.freq_base_swa": 500.0,
        "llama.rope.scaling.type": "none",
        "llama.rope.scaling.factor": 4.0,
        "llama.rope.scaling.finetuned": True,
        "llama.rope.scaling.original_context_length": 4096,
    }
    plain, noted = (
        logits.compute(tiny.write_gguf(tmp_path / "m.gguf", metadata=changes), [1, 2, 3])
        for changes in ({}, metadata)
    )
    assert np.array_equal(plain, noted)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("mixtral", "attention_chunk_size", 32),
        ("mixtral", "clip_qkv", 8),
        ("mixtral", "logit_scale", 0.5),
        ("mixtral", "per_layer_config", {"1": {"sliding_window": 8}}),
        ("gemma3", "attn_logit_softcapping", 50.0),
        ("gemma4-experts", "per_layer_config", {"0": {"sliding_window": 8}}),
        ("qwen3-moe", "routed_scaling_factor", 2.5),
        ("qwen3-moe", "use_bidirectional_attention", True),
        ("gpt2", "is_causal", False),
        ("gpt2", "alibi", True),
    ],
)
def test_config_keys_that_change_the_maths_are_refused(tmp_path, name, key, value):
    assert_refused(families.write_folder(tmp_path, name, **{key: value}), UNSUPPORTED, key)


def test_harmless_config_keys_are_accepted(tmp_path):
    notes = {"unsloth_version": "2025.3", "attention_dropout": 0.1, "pretraining_tp": 2}
    neutral = {"clip_qkv": None, "logit_scale": 1.0, "per_layer_config": {}, "alibi": False}
    assert dense.error_of(tiny.write_folder(tmp_path, **notes, **neutral), "llama") < TOLERANCE


def test_a_delta_net_with_another_activation_is_refused(tmp_path):
    path = hybrid_models.write_folder(tmp_path, "qwen35") / "config.json"
    config = json.loads(path.read_text())
    config.get("text_config", config)["hidden_act"] = "relu"
    tiny.write_json(path, config)
    assert_refused(tmp_path, UNSUPPORTED, "hidden_act")

"""Writes tiny seeded models of the families that differ from Llama by more than a setting.

    folder = write_folder(tmp_path / "model", "gemma4")
    file = write_gguf(tmp_path / "model.gguf", "gemma4")

A recipe is only a config. tests/golden/make_families.py records the rest from programs that are not
ours: which tensors transformers saves and the logits that it gives, and the metadata that
llama.cpp's converter writes, with a digest of its tensors.
From a shell: `python -m support.models.family_models RECIPE PATH`; a .gguf path makes a GGUF.
"""

import hashlib
import json
import math
import re
import sys
from pathlib import Path

import gguf
import numpy as np

from support.models import tiny_models as tiny
from support.paths import GOLDEN_FOLDER

RECORDS = GOLDEN_FOLDER / "families"
IDS = list(range(0, len(tiny.TOKENS), 25))
# Both sides of a page, a chunk, the window of 40, RoPE's original 64, and attention's cut at 256.
POSITIONS = [0, 1, 5, 31, 32, 37, 39, 40, 41, 63, 64, 100, 159, 256, 299]
LATE_POSITIONS = [600, 1023, 1024, 1099]  # For a recipe that is as long.

COMMON = {
    "vocab_size": len(tiny.TOKENS),
    "bos_token_id": tiny.END_OF_TEXT,
    "eos_token_id": tiny.IM_END,
    "pad_token_id": tiny.END_OF_TEXT,
}
DECODER = COMMON | {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
}
SLIDING, FULL = "sliding_attention", "full_attention"
GEMMA = DECODER | {"head_dim": 32, "sliding_window": 40, "query_pre_attn_scalar": 32}
GEMMA3 = GEMMA | {
    "model_type": "gemma3_text",
    "num_hidden_layers": 6,
    "rope_theta": 500.0,
    "rope_local_base_freq": 10000.0,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
GEMMA4 = DECODER | {
    "model_type": "gemma4_text",
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 40,
    "final_logit_softcapping": 5.0,
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 100.0},
        FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 500.0},
    },
}
GEMMA4_SMALL = GEMMA4 | {
    "num_hidden_layers": 6,
    "layer_types": [FULL, SLIDING, SLIDING, FULL, SLIDING, FULL],
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": len(tiny.TOKENS),
}
QWEN3_MOE = DECODER | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "head_dim": 32,
    "rope_theta": 500.0,
    "num_experts": 5,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "norm_topk_prob": True,
}
GPT_OSS = DECODER | {
    "architectures": ["GptOssForCausalLM"],
    "model_type": "gpt_oss",
    "head_dim": 32,
    "sliding_window": 40,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "rope_theta": 500.0,
    "rope_scaling": tiny.YARN | {"factor": 64.0, "truncate": False},
}
PHI3 = DECODER | {
    "architectures": ["Phi3ForCausalLM"],
    "model_type": "phi3",
    "rope_theta": 500.0,
    "original_max_position_embeddings": 4096,
}
PHI3_LONG = PHI3 | {
    "original_max_position_embeddings": 64,
    "partial_rotary_factor": 0.75,
    "tie_word_embeddings": True,
    "rope_scaling": {
        "type": "longrope",
        "short_factor": [1.0, 1.25, 1.5, 1.5, 2.0, 3.0],
        "long_factor": [1.5, 2.0, 4.0, 9.0, 20.0, 50.0],
    },
}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 0}

# Beside a config's own keys: "length" (tokens to compare), "converter" (its options, or None where
# GGUF cannot hold the model) and "seed".
RECIPES = {
    "gemma2": GEMMA
    | {
        "architectures": ["Gemma2ForCausalLM"],
        "model_type": "gemma2",
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 5.0,
    },
    "gemma3": GEMMA3 | {"architectures": ["Gemma3ForCausalLM"]},
    "gemma3-vision": {
        "architectures": ["Gemma3ForConditionalGeneration"],
        "model_type": "gemma3",
        "text_config": GEMMA3
        | {"num_hidden_layers": 2, "sliding_window_pattern": 2, "query_pre_attn_scalar": 12},
        "vision_config": VISION | {"num_attention_heads": 1, "image_size": 8, "patch_size": 4},
        "mm_tokens_per_image": 4,
        "converter": None,
    },
    "gemma4": {
        "architectures": ["Gemma4ForConditionalGeneration"],
        "model_type": "gemma4",
        "text_config": GEMMA4_SMALL,
    },
    "gemma4-experts": GEMMA4
    | {
        "architectures": ["Gemma4ForCausalLM"],
        "layer_types": [SLIDING, FULL],
        "hidden_size_per_layer_input": 0,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "enable_moe_block": True,
        "num_experts": 6,
        "top_k_experts": 2,
        # With 0, two experts' scores are 2e-5 apart in one row, and baton takes the other. When
        # transformers is made to take it too, the logits agree.
        "seed": 1,
        "moe_intermediate_size": 32,
    },
    "gemma4-unified": {
        "architectures": ["Gemma4UnifiedForConditionalGeneration"],
        "model_type": "gemma4_unified",
        "text_config": {key: value for key, value in GEMMA4.items() if key != "sliding_window"}
        | {
            "model_type": "gemma4_unified_text",
            "layer_types": [SLIDING, FULL],
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
        },
        "length": 1100,  # Past the window that this class has by default.
        "converter": None,
    },
    "mixtral": DECODER
    | {
        "architectures": ["MixtralForCausalLM"],
        "model_type": "mixtral",
        "rope_theta": 500.0,
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
    },
    "qwen3-moe": QWEN3_MOE,
    "qwen3-moe-mixed": QWEN3_MOE
    | {"norm_topk_prob": False, "mlp_only_layers": [0], "converter": None},
    "gpt-oss": GPT_OSS,
    "gpt-oss-mxfp4": GPT_OSS | {"quantization_config": {"quant_method": "mxfp4"}},
    "phi3": PHI3 | {"sliding_window": 40},
    "phi3-long": PHI3_LONG,
    "phi3-long-short": PHI3_LONG | {"length": 64},
    "gpt2": COMMON
    | {
        "architectures": ["GPT2LMHeadModel"],
        "model_type": "gpt2",
        "n_embd": 64,
        "n_head": 4,
        "n_layer": 2,
        "n_positions": 600,
        "n_ctx": 600,
    },
}


def config_of(name):
    return {k: v for k, v in RECIPES[name].items() if k not in ("length", "converter", "seed")}


def tokens_of(name):
    return tiny.random_tokens(RECIPES[name].get("length", POSITIONS[-1] + 1))


def sample(rows):
    """The part of a recipe's logits that is recorded."""
    return rows[np.ix_([at for at in POSITIONS + LATE_POSITIONS if at < len(rows)], IDS)]


def has_gguf(name):
    return RECIPES[name].get("converter", {}) is not None


def golden(name):
    return json.loads((RECORDS / f"{name}.json").read_text())


# ---- Weights ----

LAYER = re.compile(r"(?<=\.)\d+(?=\.)")


def fold_shapes(shapes):
    """[name with {} for its layer, shape, layers], so that a record stays small."""
    layers: dict[tuple, list] = {}
    for name, shape in shapes.items():
        found = layers.setdefault((LAYER.sub("{}", name, count=1), tuple(shape)), [])
        found += [int(index) for index in LAYER.findall(name)[:1]]
    return [[name, shape, sorted(found)] for (name, shape), found in sorted(layers.items())]


def unfold_shapes(folded):
    return {name.format(i): shape for name, shape, layers in folded for i in layers or [None]}


def make_tensor(kind, name, shape, seed):
    """No part is neutral or too weak to show: scores and logits have a deviation of about 2."""
    if "bias" in name or "sinks" in name:
        return tiny.random_tensor(name, seed, shape, 2 if "sinks" in name else 0.4)
    if len(shape) < 2:
        gains = (64 + tiny.hashed(name, seed, math.prod(shape)) % np.uint64(128)) / 128
        if kind.startswith("gemma4"):
            gains *= 0.5 if "q_norm" in name else 16 if "router.scale" in name else 1
        return (gains - kind.startswith(("gemma2", "gemma3"))).astype(np.float32).reshape(shape)
    by_input = ".c_" in name or (kind == "gpt_oss" and "experts" in name)
    gain = 2 if re.search(r"embed|wte|wpe|lm_head|q_proj|gate\.|router", name) else 1
    if kind == "gpt_oss" and "experts" in name:  # So that the clamps at 7 act.
        gain = 4 if "gate_up" in name else 1 / 16
    return tiny.random_tensor(name, seed, shape, gain / math.sqrt(shape[-2 if by_input else -1]))


def as_mxfp4(name, shape, seed):
    experts, columns, rows = shape
    blocks = (experts, rows, columns // 32)
    codes = tiny.hashed(name, seed, math.prod(blocks) * 16).astype(np.uint8)
    exponents = tiny.hashed(name, seed + 1, math.prod(blocks)) % np.uint64(2)
    least = 124 if "gate_up" in name else 118
    return {
        f"{name}_blocks": codes.reshape(*blocks, 16),
        f"{name}_scales": (least + exponents).astype(np.uint8).reshape(blocks),
    }


def make_weights(name, shapes):
    recipe, weights = RECIPES[name], {}
    seed = recipe.get("seed", 0)
    for tensor, shape in unfold_shapes(shapes).items():
        if "quantization_config" in recipe and len(shape) == 3:
            weights |= as_mxfp4(tensor, shape, seed)
        else:
            weights[tensor] = make_tensor(recipe["model_type"], tensor, shape, seed)
    return weights


def write_files(folder, config, weights, dtype="F32"):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    text = {"tokenizer_class": "GPT2Tokenizer", "chat_template": tiny.TEMPLATE}
    tiny.write_safetensors(folder / "model.safetensors", weights, dtype)
    tiny.write_json(folder / "config.json", config)
    tiny.write_json(folder / "tokenizer.json", tiny.tokenizer_json())
    tiny.write_json(folder / "tokenizer_config.json", text | {"eos_token": tiny.CONTROL[2]})
    return folder


def write_folder(folder, name, *, dtype="F32", resaved=False, **changes):
    """`resaved` takes the config as transformers 5 writes it back."""
    record = golden(name)
    config = record["config"] if resaved else config_of(name)
    return write_files(folder, config | changes, make_weights(name, record["shapes"]), dtype)


# ---- GGUF ----


def mxfp4_blocks(codes, scales):
    """Neighbours share a byte in safetensors; value i and value i + 16 do in GGUF."""
    values = np.stack([codes & 15, codes >> 4], axis=-1).reshape(*scales.shape, 32)
    blocks = np.concatenate([scales[..., None], values[..., :16] | values[..., 16:] << 4], axis=-1)
    return blocks.reshape(*scales.shape[:-1], -1)


def split_gpt_oss(weights):
    for name, values in weights.items():
        if name.endswith("_scales"):
            continue
        if name.endswith("_blocks"):
            name = name.removesuffix("_blocks")
            values = mxfp4_blocks(values, weights[f"{name}_scales"])
        elif values.ndim == 3:
            values = values.transpose(0, 2, 1)
        name = name.replace("_bias", ".bias")
        if "gate_up" in name:
            yield name.replace("gate_up", "gate"), values[:, 0::2]
            yield name.replace("gate_up", "up"), values[:, 1::2]
        else:
            yield name, values


def stack_experts(weights):
    stacks: dict[str, list] = {}
    for name, values in sorted(weights.items()):
        stacks.setdefault(re.sub(r"experts\.\d+\.", "experts.", name), []).append(values)
    return {name: np.stack(parts) if len(parts) > 1 else parts[0] for name, parts in stacks.items()}


def convert_values(architecture, config, name, values):
    if architecture in ("gemma2", "gemma3") and name.endswith("norm.weight"):
        return values + 1
    if architecture == "gpt2" and ".c_" in name:
        return values.T
    if architecture == "llama" and ("q_proj" in name or "k_proj" in name):
        rows = np.arange(len(values)).reshape(-1, 2, tiny.head_size(config) // 2)
        return values[rows.transpose(0, 2, 1).ravel()]
    return values


def convert_name(names, name):
    name = name.replace("language_model.", "").replace("router.scale", "router.proj.scale")
    name = name.replace("router.per_expert_scale", "experts.down_proj.scale")
    suffixes = (".weight", ".bias", ".scale")
    return names.get_name(name if name.endswith(suffixes) else f"{name}.weight", suffixes)


def gguf_tensors(name, record):
    """`record["constants"]` has the tensors that the converter makes from the config."""
    architecture = record["metadata"]["general.architecture"]
    weights = stack_experts(make_weights(name, record["shapes"]))
    kind = next(key for key, text in gguf.MODEL_ARCH_NAMES.items() if text == architecture)
    names = gguf.get_tensor_name_map(kind, record["metadata"][f"{architecture}.block_count"])
    pairs = split_gpt_oss(weights) if architecture == "gpt-oss" else weights.items()
    return {
        convert_name(names, tensor): convert_values(architecture, RECIPES[name], tensor, values)
        for tensor, values in pairs
    } | {tensor: np.array(values, np.float32) for tensor, values in record["constants"].items()}


def digest(tensors):
    hashed = hashlib.sha256()
    for name, values in sorted(tensors.items()):
        hashed.update(f"{name}{np.squeeze(values).shape}".encode() + values.tobytes())
    return hashed.hexdigest()[:16]


def write_gguf(path, name, *, dtype="F32", metadata=(), tensors=()):
    """`dtype` is for the matrices that a quantiser would change."""
    record = golden(name)
    metadata = record["metadata"] | tiny.gguf_tokenizer(len(tiny.TOKENS)) | dict(metadata)
    return tiny.write_gguf_file(path, metadata, gguf_tensors(name, record) | dict(tensors), dtype)


if __name__ == "__main__":
    _, recipe, path = sys.argv
    print((write_gguf if path.endswith(".gguf") else write_folder)(path, recipe))

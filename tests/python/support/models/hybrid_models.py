"""Writes tiny seeded Qwen3.5 models, as Hugging Face folders and as llama.cpp's converter does.

tests/golden/make_hybrid_logits.py checks both against transformers and the converter.
"""

import math
import zlib
from pathlib import Path

import gguf
import numpy as np

from support.models import tiny_models
from support.models.tiny_models import END_OF_TEXT, IM_END, hashed, random_tensor, write_json

TEXT = {
    "vocab_size": 320,
    "hidden_size": 64,
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention", "full_attention", "linear_attention", "full_attention"],
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "linear_conv_kernel_dim": 4,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "hidden_act": "silu",
    "mtp_num_hidden_layers": 1,
    "bos_token_id": END_OF_TEXT,
    "eos_token_id": IM_END,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 500.0,
        "partial_rotary_factor": 0.5,
        "mrope_interleaved": True,
        "mrope_section": [4, 3, 1],
    },
}
EXPERTS = {
    "num_experts": 5,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 64,
}
VARIANTS = {
    "qwen35": {"intermediate_size": 96, "tie_word_embeddings": True},
    # Its last layer is recurrent, and its heads are not a whole number of vectors.
    "qwen35-odd": {
        "intermediate_size": 96,
        "tie_word_embeddings": False,
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "linear_conv_kernel_dim": 2,
        "linear_num_value_heads": 2,
        "linear_key_head_dim": 20,
        "linear_value_head_dim": 70,
    },
    # With seed 0, two rows have experts whose scores are within 6e-4, and baton takes the others.
    # When transformers is made to take them too, the logits agree. Here no gap is under 4e-3.
    "qwen35moe": EXPERTS | {"tie_word_embeddings": False, "weight_seed": 11},
}
# Like Qwen's own, it shows the reasoning of no turn but the one that is being written.
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message['role'] }}\n"
    "{{ message['content'].split('</think>')[-1] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
)


def make_weights(config, guessable=False):
    """By their names in a checkpoint. In a `guessable` model the layers add little to the token's
    embedding, and the MTP head passes it on, so that the head is often right."""
    weights = {}
    width, seed = config["hidden_size"], config.get("weight_seed", 0)
    residual = 1 / 64 if guessable else 0.5

    def uniform(name, count, least, spread):
        steps = (hashed(name, seed, count) % np.uint64(128)).astype(np.float32)
        weights[name] = np.float32(least) + steps * np.float32(spread / 128)

    def norm(name, count):
        uniform(f"{name}.weight", count, -0.5, 1)

    def linear(name, rows, columns, gain=1.0):
        deviation = gain / math.sqrt(columns)
        weights[f"{name}.weight"] = random_tensor(name, seed, (rows, columns), deviation)

    def gated(name, hidden):
        linear(f"{name}.gate_proj", hidden, width)
        linear(f"{name}.up_proj", hidden, width)
        linear(f"{name}.down_proj", width, hidden, residual)

    def attention(name):
        size = config["head_dim"]
        queries, keys = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
        linear(f"{name}.q_proj", 2 * queries, width, 2)
        linear(f"{name}.k_proj", keys, width)
        linear(f"{name}.v_proj", keys, width, 2)
        linear(f"{name}.o_proj", width, queries, 2 * residual)
        norm(f"{name}.q_norm", size)
        norm(f"{name}.k_norm", size)

    def delta(name):
        heads, taps = config["linear_num_value_heads"], config["linear_conv_kernel_dim"]
        values = heads * config["linear_value_head_dim"]
        channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values
        linear(f"{name}.in_proj_qkv", channels, width)
        linear(f"{name}.in_proj_z", values, width)
        linear(f"{name}.in_proj_b", heads, width)
        linear(f"{name}.in_proj_a", heads, width)
        weights[f"{name}.conv1d.weight"] = random_tensor(name, seed, (channels, 1, taps), 0.5)
        uniform(f"{name}.dt_bias", heads, -2, 2)
        uniform(f"{name}.A_log", heads, -4, 4)  # Some heads remember for a hundred tokens.
        uniform(f"{name}.norm.weight", config["linear_value_head_dim"], 0.5, 1)
        linear(f"{name}.out_proj", width, values, residual)

    def layer(name, kind):
        norm(f"{name}.input_layernorm", width)
        if kind == "linear_attention":
            delta(f"{name}.linear_attn")
        else:
            attention(f"{name}.self_attn")
        norm(f"{name}.post_attention_layernorm", width)
        if "num_experts" not in config:
            gated(f"{name}.mlp", config["intermediate_size"])
            return
        linear(f"{name}.mlp.gate", config["num_experts"], width, 2)
        for expert in range(config["num_experts"]):
            gated(f"{name}.mlp.experts.{expert}", config["moe_intermediate_size"])
        gated(f"{name}.mlp.shared_expert", config["shared_expert_intermediate_size"])
        linear(f"{name}.mlp.shared_expert_gate", 1, width)

    linear("model.embed_tokens", config["vocab_size"], width, 2)
    for index, kind in enumerate(config["layer_types"]):
        layer(f"model.layers.{index}", kind)
    norm("model.norm", width)
    if not config["tie_word_embeddings"]:
        linear("lm_head", config["vocab_size"], width, 2)
    if not config["mtp_num_hidden_layers"]:
        return weights
    layer("mtp.layers.0", "full_attention")
    linear("mtp.fc", width, 2 * width, residual)
    for name in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"):
        norm(f"mtp.{name}", width)
    if guessable:
        weights["mtp.fc.weight"][:, :width] = np.eye(width) / 4
        weights["mtp.pre_fc_norm_embedding.weight"][:] = 0
        weights["mtp.norm.weight"] = weights["model.norm.weight"]
    return weights


def write_folder(folder, variant, *, whole=True, dtype="F32", guessable=False, **changes):
    """A `whole` checkpoint is laid out as the published ones are, which also read images."""
    folder = tiny_models.write_folder(folder, version=5)
    config = TEXT | VARIANTS[variant] | changes
    weights = make_weights(config, guessable)
    kind, prefix = ("qwen3_5_moe", "Qwen3_5Moe") if "moe" in variant else ("qwen3_5", "Qwen3_5")
    config |= {"model_type": f"{kind}_text"}
    if whole:
        weights = {
            name.replace("model.", "model.language_model.", 1): values
            for name, values in weights.items()
        }
        weights["model.visual.pos_embed.weight"] = np.zeros((4, 8), np.float32)
        config = {
            "architectures": [f"{prefix}ForConditionalGeneration"],
            "model_type": kind,
            "tie_word_embeddings": config["tie_word_embeddings"],
            "text_config": config,
        }
    else:
        config["architectures"] = [f"{prefix}ForCausalLM"]
    tiny_models.write_safetensors(folder / "model.safetensors", weights, dtype)
    write_json(folder / "config.json", config)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


# ---- GGUF ----

MTP_NAMES = {
    "fc": "eh_proj",
    "pre_fc_norm_embedding": "enorm",
    "pre_fc_norm_hidden": "hnorm",
    "norm": "shared_head_norm",
}
LAYER_NAMES = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "post_attention_norm",
    "self_attn.o_proj": "attn_output",
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.conv1d": "ssm_conv1d",
    "linear_attn.norm": "ssm_norm",
    "linear_attn.out_proj": "ssm_out",
    "mlp.gate": "ffn_gate_inp",
    "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
}
for part in "qkv":
    LAYER_NAMES |= {f"self_attn.{part}_proj": f"attn_{part}"}
    LAYER_NAMES |= {f"self_attn.{part}_norm": f"attn_{part}_norm"}
for part in ("gate", "up", "down"):
    LAYER_NAMES |= {f"mlp.{part}_proj": f"ffn_{part}"}
    LAYER_NAMES |= {f"mlp.shared_expert.{part}_proj": f"ffn_{part}_shexp"}
OUTER_NAMES = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}


def take_turns(config, name, values):
    """Reorders the value heads, so that head h goes with key head h % key_heads."""
    keys, heads = config["linear_num_key_heads"], config["linear_num_value_heads"]
    if "linear_attn" not in name or "norm" in name:
        return values
    size = config["linear_value_head_dim"] if values.shape[0] != heads else 1
    order = np.arange(heads * size).reshape(keys, -1, size).transpose(1, 0, 2).ravel()
    if "out_proj" in name:
        return values[:, order]
    start = len(values) - len(order)
    return np.concatenate([values[:start], values[start + order]])


def gguf_name(config, name):
    stem = name.removesuffix(".weight")
    if stem in OUTER_NAMES:
        return f"{OUTER_NAMES[stem]}.weight"
    last = config["num_hidden_layers"]
    if stem.removeprefix("mtp.") in MTP_NAMES:
        return f"blk.{last}.nextn.{MTP_NAMES[stem.removeprefix('mtp.')]}.weight"
    owner, _, index, rest = stem.split(".", 3)
    block = f"blk.{last if owner == 'mtp' else index}"
    if rest.startswith("mlp.experts"):
        return f"{block}.ffn_{rest.split('.')[-1].removesuffix('_proj')}_exps.weight"
    bare = {"linear_attn.A_log": "ssm_a", "linear_attn.dt_bias": "ssm_dt.bias"}
    return f"{block}.{bare[rest]}" if rest in bare else f"{block}.{LAYER_NAMES[rest]}.weight"


def gguf_tensors(config, guessable=False):
    tensors = {}
    for name, values in make_weights(config, guessable).items():
        values = take_turns(config, name, values[:, 0] if "conv1d" in name else values)
        if name.endswith("A_log"):
            values = -np.exp(values)
        elif "norm" in name and "linear_attn" not in name:
            values = values + 1
        target = gguf_name(config, name)
        if "_exps" in target:
            values = np.concatenate([tensors.get(target, values[None][:0]), values[None]])
        tensors[target] = values
    pairs = {
        "attn_qkv_gate": ("attn_qkv", "attn_gate"),
        "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    }
    for index, kind in enumerate(config["layer_types"]):
        for fused, parts in pairs.items():
            if kind == "linear_attention" and "num_experts" not in config:
                halves = [tensors.pop(f"blk.{index}.{part}.weight") for part in parts]
                tensors[f"blk.{index}.{fused}.weight"] = np.concatenate(halves)
    return tensors


def gguf_settings(config):
    rope, heads = config["rope_parameters"], config["linear_num_value_heads"]
    extra = config["mtp_num_hidden_layers"]
    recurrent = [kind == "linear_attention" for kind in config["layer_types"]] + [False] * extra
    settings = {
        "block_count": len(recurrent),
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config.get("intermediate_size"),
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": config["head_dim"],
        "attention.value_length": config["head_dim"],
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "attention.recurrent_layers": recurrent,
        "full_attention_interval": 4,
        "nextn_predict_layers": extra or None,
        "rope.freq_base": rope["rope_theta"],
        "rope.dimension_count": int(config["head_dim"] * rope["partial_rotary_factor"]),
        "rope.dimension_sections": [*rope["mrope_section"], 0],
        "ssm.conv_kernel": config["linear_conv_kernel_dim"],
        "ssm.state_size": config["linear_key_head_dim"],
        "ssm.group_count": config["linear_num_key_heads"],
        "ssm.time_step_rank": heads,
        "ssm.inner_size": heads * config["linear_value_head_dim"],
        "expert_count": config.get("num_experts"),
        "expert_used_count": config.get("num_experts_per_tok"),
        "expert_feed_forward_length": config.get("moe_intermediate_size"),
        "expert_shared_feed_forward_length": config.get("shared_expert_intermediate_size"),
    }
    return {key: value for key, value in settings.items() if value is not None}


def write_gguf(path, variant, *, guessable=False, settings=(), metadata=(), tensors=(), **changes):
    """`settings`, which are the architecture's keys, `metadata` and `tensors` add entries, or
    remove those given as None."""
    config = TEXT | VARIANTS[variant] | changes
    architecture = variant.removesuffix("-odd")
    llama = tiny_models.make_config("llama")
    metadata = dict(metadata)
    metadata |= {key: None for key in tiny_models.gguf_metadata(llama) if key.startswith("llama.")}
    for key, value in (gguf_settings(config) | dict(settings)).items():
        metadata[f"{architecture}.{key}"] = value
    metadata |= {"general.architecture": architecture, "tokenizer.chat_template": TEMPLATE}
    tensors = (
        dict.fromkeys(tiny_models.gguf_tensors(llama, 0))
        | gguf_tensors(config, guessable)
        | dict(tensors)
    )
    return tiny_models.write_gguf(Path(path), metadata=metadata, tensors=tensors)


def summary(path):
    """A GGUF file's own settings, and each tensor's shape and a sum that depends on its order."""
    reader = gguf.GGUFReader(path)
    prefix = reader.fields["general.architecture"].contents() + "."
    settings = {
        key: field.contents() for key, field in reader.fields.items() if key.startswith(prefix)
    }
    shapes = sorted((item.name, *item.shape.tolist()) for item in reader.tensors)
    total = sum(
        float(item.data.ravel() @ random_tensor(item.name, 1, (item.data.size,), 1).astype(float))
        for item in reader.tensors
    )
    return {"settings": settings, "shapes": zlib.crc32(repr(shapes).encode()), "sum": total}

"""Writes tiny seeded models of every family, as Hugging Face folders and as GGUF.

    folder = write_folder(tmp_path / "model", "qwen3")
    file = write_gguf(tmp_path / "model.gguf", "llama", dtype="F16")

Keyword arguments replace config.json's keys: `max_position_embeddings=256`. The weights come from
a hash of their own, and are exact in F32, F16 and BF16, so every form holds the same model.
From a shell: `python -m support.models.tiny_models VARIANT PATH`; a .gguf path makes a GGUF.
"""

import json
import math
import sys
import zlib
from pathlib import Path

import gguf
import numpy as np

BASE = {
    "model_type": "llama",
    "vocab_size": 320,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500.0,
    "hidden_act": "silu",
    "tie_word_embeddings": False,
}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
VARIANTS = {
    "llama": {},
    "llama-tied": {"tie_word_embeddings": True, "num_key_value_heads": 4},
    "llama-biases": {"attention_bias": True, "mlp_bias": True},
    "llama-head-dim": {"head_dim": 32, "num_key_value_heads": 1},
    "llama-odd": {"hidden_size": 60, "intermediate_size": 75, "num_attention_heads": 6},
    "llama-linear": {"rope_scaling": {"type": "linear", "factor": 4.0}},
    "llama3": {"rope_scaling": LLAMA3 | {"original_max_position_embeddings": 64}},
    "llama-yarn": {"rope_scaling": YARN},
    "llama-yarn-betas": {
        "rope_scaling": YARN | {"beta_fast": 4.0, "beta_slow": 0.5, "truncate": False}
    },
    "llama-yarn-factor": {"rope_scaling": YARN | {"attention_factor": 0.8}},
    "llama-yarn-mscale": {"rope_scaling": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}},
    "mistral": {"model_type": "mistral", "sliding_window": 40},
    "qwen2": {"model_type": "qwen2", "sliding_window": 40, "max_window_layers": 0},
    "qwen2-window": {
        "model_type": "qwen2",
        "sliding_window": 40,
        "use_sliding_window": True,
        "max_window_layers": 1,
    },
    "qwen3": {"model_type": "qwen3", "head_dim": 32, "tie_word_embeddings": True},
    "qwen3-yarn": {
        "model_type": "qwen3",
        "head_dim": 32,
        "attention_bias": True,
        "rope_scaling": YARN,
    },
}

# ---- The tokenizer: id N is byte N; then come the merges, the added tokens and spare ids. ----

MERGES = ["Ġ t", "h e", "i n", "Ġ a", "e r", "o n", "Ġt he", "l l", "r e", "Ġ w", "o r", "Ġ Ġ"]
CONTROL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
ADDED = ["<think>", "</think>"]
TEMPLATE = (
    "{% for message in messages %}"
    "<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def byte_alphabet():
    """GPT-2's: a printable byte stands for itself, and the others follow U+00FF in order."""
    hidden = [*range(33), *range(127, 161), 173]
    return [chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)]


PLAIN = byte_alphabet() + [merge.replace(" ", "") for merge in MERGES]
TOKENS = PLAIN + CONTROL + ADDED
END_OF_TEXT, IM_START, IM_END = (TOKENS.index(text) for text in CONTROL)


def tokenizer_json():
    byte_level = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": True,
    }
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": TOKENS.index(text), "content": text, "special": text in CONTROL, **flags}
            for text in CONTROL + ADDED
        ],
        "normalizer": None,
        "pre_tokenizer": byte_level,
        "post_processor": None,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {text: index for index, text in enumerate(PLAIN)},
            "merges": MERGES,
        },
    }


# ---- Weights ----


def hashed(name, seed, count):
    """SplitMix64 over a counter: the same bits under every version of numpy."""
    start = np.uint64(zlib.crc32(f"{seed}/{name}".encode()) << 32)
    bits = (np.arange(count, dtype=np.uint64) + start) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def random_tokens(count, seed=0):
    return (hashed("tokens", seed, count) % np.uint64(len(TOKENS))).tolist()


def random_tensor(name, seed, shape, deviation):
    """Integers of eight bits times a power of two, with about this standard deviation."""
    bits = hashed(name, seed, math.prod(shape))
    low, high = (((bits >> np.uint64(at)) & np.uint64(255)).astype(np.float32) for at in (0, 8))
    step = 2.0 ** round(math.log2(deviation / 104))
    return ((low - high) * np.float32(step)).reshape(shape)


def make_config(variant, **changes):
    config = BASE | VARIANTS[variant] | changes
    ids = {"bos_token_id": END_OF_TEXT, "eos_token_id": IM_END}
    return {"architectures": [config["model_type"].title() + "ForCausalLM"]} | ids | config


def head_size(config):
    return config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])


def make_weights(config, seed=0):
    """By their names in transformers. Scores and logits come out with a deviation of about 2."""
    weights = {}
    width, hidden, size = config["hidden_size"], config["intermediate_size"], head_size(config)
    queries, keys = config["num_attention_heads"] * size, config["num_key_value_heads"] * size

    def norm(name, count):
        gains = 64 + hashed(name, seed, count) % np.uint64(128)
        weights[f"{name}.weight"] = gains.astype(np.float32) / np.float32(128)

    def linear(name, rows, columns, bias=False, gain=1):
        deviation = gain / math.sqrt(columns)
        weights[f"{name}.weight"] = random_tensor(name, seed, (rows, columns), deviation)
        if bias:
            weights[f"{name}.bias"] = random_tensor(f"{name}.bias", seed, (rows,), 0.4)

    output_bias, mlp_bias = config.get("attention_bias"), config.get("mlp_bias")
    qkv_bias = output_bias or config["model_type"] == "qwen2"
    linear("model.embed_tokens", config["vocab_size"], width, gain=2)
    for index in range(config["num_hidden_layers"]):
        layer = f"model.layers.{index}"
        norm(f"{layer}.input_layernorm", width)
        linear(f"{layer}.self_attn.q_proj", queries, width, qkv_bias, gain=2)
        linear(f"{layer}.self_attn.k_proj", keys, width, qkv_bias)
        linear(f"{layer}.self_attn.v_proj", keys, width, qkv_bias)
        linear(f"{layer}.self_attn.o_proj", width, queries, output_bias)
        if config["model_type"] == "qwen3":
            norm(f"{layer}.self_attn.q_norm", size)
            norm(f"{layer}.self_attn.k_norm", size)
        norm(f"{layer}.post_attention_layernorm", width)
        linear(f"{layer}.mlp.gate_proj", hidden, width, mlp_bias)
        linear(f"{layer}.mlp.up_proj", hidden, width, mlp_bias)
        linear(f"{layer}.mlp.down_proj", width, hidden, mlp_bias)
    norm("model.norm", width)
    if not config["tie_word_embeddings"]:
        linear("lm_head", config["vocab_size"], width, gain=2)
    return weights


def encode(values, dtype):
    if dtype == "BF16":
        return (values.view(np.uint32) >> 16).astype(np.uint16)
    return values.astype({"F32": np.float32, "F16": np.float16}[dtype])


# ---- Hugging Face folders ----


def write_json(path, value):
    path.write_text(json.dumps(value))


def with_dtype(values, dtype):
    if values.dtype.kind == "f":
        return dtype, encode(values, dtype)
    return f"{values.dtype.kind.upper()}{values.itemsize * 8}", values


def write_safetensors(path, weights, dtype="F32"):
    """A weight may also be a pair of its dtype and its elements. The header is not padded, so the
    data may be unaligned, as the format allows."""
    header, data = {"__metadata__": {"format": "pt"}}, bytearray()
    for name, values in weights.items():
        start = len(data)
        kind, values = values if isinstance(values, tuple) else with_dtype(values, dtype)
        data += values.tobytes()
        header[name] = {"dtype": kind, "shape": values.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def write_shards(folder, weights, dtype, count):
    weight_map = {}
    for index in range(count):
        shard = f"model-{index + 1:05}-of-{count:05}.safetensors"
        part = dict(list(weights.items())[index::count])
        write_safetensors(folder / shard, part, dtype)
        weight_map |= dict.fromkeys(part, shard)
    write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": weight_map})


def sliding_layers(config):
    layers = range(config["num_hidden_layers"])
    return [
        config.get("use_sliding_window", False) and i >= config["max_window_layers"] for i in layers
    ]


def as_transformers_5(config):
    config = dict(config)
    rope = dict(config.pop("rope_scaling", None) or {"rope_type": "default"})
    if "type" in rope:
        rope["rope_type"] = rope.pop("type")
    config["rope_parameters"] = rope | {"rope_theta": config.pop("rope_theta")}
    if config["model_type"].startswith("qwen"):
        kinds = ["full_attention", "sliding_attention"]
        config["layer_types"] = [kinds[slides] for slides in sliding_layers(config)]
    return config


def write_folder(folder, variant="llama", *, dtype="F32", shards=1, version=4, seed=0, **changes):
    """`version` is that of transformers, whose layout the files follow."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    config = make_config(variant, **changes)
    if shards == 1:
        write_safetensors(folder / "model.safetensors", make_weights(config, seed), dtype)
    else:
        write_shards(folder, make_weights(config, seed), dtype, shards)
    text = {"tokenizer_class": "GPT2Tokenizer", "bos_token": CONTROL[0], "eos_token": CONTROL[2]}
    if version == 5:
        config = as_transformers_5(config)
        (folder / "chat_template.jinja").write_text(TEMPLATE)
    else:
        text["chat_template"] = TEMPLATE
    write_json(folder / "config.json", config)
    write_json(folder / "tokenizer.json", tokenizer_json())
    write_json(folder / "tokenizer_config.json", text)
    return folder


# ---- GGUF ----


def architecture(config):
    return "llama" if config["model_type"] == "mistral" else config["model_type"]


def rope_metadata(rope):
    if rope.get("rope_type") == "llama3":
        return {}
    keys = {
        "type": "type",
        "rope_type": "type",
        "factor": "factor",
        "original_max_position_embeddings": "original_context_length",
        "beta_fast": "yarn_beta_fast",
        "beta_slow": "yarn_beta_slow",
        "truncate": "yarn_truncate",
    }
    values = {keys[key]: value for key, value in rope.items() if key in keys}

    # GGUF has only a multiplier on YaRN's usual magnitude.
    def gain(strength):
        return 1 + 0.1 * strength * math.log(rope["factor"])

    if "attention_factor" in rope:
        values["attn_factor"] = rope["attention_factor"] / gain(1)
    if "mscale" in rope:
        values["attn_factor"] = gain(rope["mscale"]) / gain(rope["mscale_all_dim"]) / gain(1)
    return {f"rope.scaling.{key}": value for key, value in values.items()}


def gguf_metadata(config):
    shape = {
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "block_count": config["num_hidden_layers"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "rope.freq_base": config["rope_theta"],
    } | rope_metadata(config.get("rope_scaling", {}))
    if "head_dim" in config:
        shape["attention.key_length"] = shape["attention.value_length"] = config["head_dim"]
    if "sliding_window" in config:
        shape["attention.sliding_window"] = config["sliding_window"]
    if config.get("use_sliding_window"):
        shape["attention.sliding_window_pattern"] = sliding_layers(config)
    return (
        {f"{architecture(config)}.{key}": value for key, value in shape.items()}
        | {"general.architecture": architecture(config)}
        | gguf_tokenizer(config["vocab_size"])
    )


def gguf_tokenizer(size):
    spare = [f"[PAD{index}]" for index in range(len(TOKENS), size)]
    kinds = [1] * len(PLAIN) + [3] * len(CONTROL) + [4] * len(ADDED) + [5] * len(spare)
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": TOKENS + spare,
        "tokenizer.ggml.token_type": kinds,
        "tokenizer.ggml.merges": MERGES,
        "tokenizer.ggml.bos_token_id": END_OF_TEXT,
        "tokenizer.ggml.eos_token_id": IM_END,
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": TEMPLATE,
    }


def llama3_divisors(config):
    rope, size = config["rope_scaling"], head_size(config)
    frequencies = config["rope_theta"] ** -(np.arange(0, size, 2) / size)
    turns = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
    kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return (1 / ((1 - kept) / rope["factor"] + kept)).astype(np.float32)


def gguf_tensors(config, seed):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, config["num_hidden_layers"])
    tensors = {}
    for name, values in make_weights(config, seed).items():
        if architecture(config) == "llama" and ("q_proj" in name or "k_proj" in name):
            rows = np.arange(len(values)).reshape(-1, 2, head_size(config) // 2)
            values = values[rows.transpose(0, 2, 1).ravel()]
        tensors[names.get_name(name, try_suffixes=(".weight", ".bias"))] = values
    if config.get("rope_scaling", {}).get("rope_type") == "llama3":
        tensors["rope_freqs.weight"] = llama3_divisors(config)
    return tensors


def write_gguf(
    path, variant="llama", *, dtype="F32", split=False, seed=0, metadata=(), tensors=(), **changes
):
    """`dtype` is any type that the gguf package encodes. `metadata` and `tensors` add entries, or
    remove those given as None. Returns the file to open: with `split`, the first of three, which
    holds no tensors."""
    config = make_config(variant, **changes)
    metadata = gguf_metadata(config) | dict(metadata)
    return write_gguf_file(path, metadata, gguf_tensors(config, seed) | dict(tensors), dtype, split)


def add_metadata(writer, metadata):
    for key, value in metadata.items():
        if type(value) is int and value >= 0:
            writer.add_uint32(key, value)
        elif type(value) is list and any(type(item) is int and item >> 31 > 0 for item in value):
            writer.add_key_value(key, value, gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT64)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))


def add_tensor(writer, name, values, dtype):
    """Bytes are blocks of MXFP4. A triple is a type's number, a shape and the blocks."""
    if isinstance(values, tuple):
        number, shape, blocks = values
        writer.add_tensor(name, blocks.view(np.int8), raw_shape=shape, raw_dtype=number)
        return
    if values.dtype == np.uint8:
        writer.add_tensor(name, values, raw_dtype=gguf.GGMLQuantizationType.MXFP4)
        return
    is_matrix = values.ndim > 1 and name.endswith(".weight") and "ffn_gate_inp" not in name
    kind = gguf.GGMLQuantizationType[dtype if is_matrix else "F32"]
    writer.add_tensor(name, gguf.quantize(np.ascontiguousarray(values), kind), raw_dtype=kind)


def write_gguf_file(path, metadata, tensors, dtype, split=False):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(
        path,
        metadata.pop("general.architecture"),
        split_max_tensors=-(-len(tensors) // 2) if split else 0,
        small_first_shard=split,
    )
    add_metadata(writer, metadata)
    for name, values in tensors.items():
        if values is not None:
            add_tensor(writer, name, values, dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]


if __name__ == "__main__":
    _, variant, path = sys.argv
    print((write_gguf if path.endswith(".gguf") else write_folder)(path, variant))

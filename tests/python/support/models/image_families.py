"""Writes tiny seeded Qwen3-VLs and Gemmas that read images: as folders, as what llama.cpp's
converter makes of those, and as Ollama's single files.

tests/golden/make_image_families.py records their tensors' shapes and transformers' answers.
"""

import json
import math
import re
from unittest import mock

import gguf
import numpy as np

from support.models import converter, family_models, vision_models
from support.models import tiny_models as tiny
from support.models.recipes import qwen4
from support.paths import GOLDEN_FOLDER

RECORD = GOLDEN_FOLDER / "image_families.json"
# The sizes of each question's images: shrunk, several, grown, and too thin for one cell.
QUESTIONS = [[(150, 90)], [(100, 64), (200, 37)], [(9, 7)], [(4, 290)]]
ROWS = 70  # The least that Gemma 4's processor takes, and more than the window.

MARKS = {
    "qwen3_vl": ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>"],
    "gemma3": ["<image_soft_token>", "<start_of_image>", "<end_of_image>", "<pad>"],
    "gemma4": ["<|image|>", "<|image>", "<image|>", "<pad>", "<|video|>", "<|audio|>"],
}
SHOWN = {
    "qwen3_vl": "<|vision_start|><|image_pad|><|vision_end|>",
    "gemma3": "<start_of_image>",
    "gemma4": "<|image|>",
}
LINE_ENDS = ["\n\n", "\n\n\n", "\n\n\n\n"]
FIRST = len(tiny.TOKENS)

TEXT = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 4096,
    "eos_token_id": tiny.IM_END,
}
TOWER = {"hidden_size": 48, "intermediate_size": 80, "patch_size": 4}
LEVELS = {"image_mean": vision_models.MEANS, "image_std": vision_models.DEVIATIONS}

QWEN_TEXT = TEXT | {
    "num_hidden_layers": 3,
    "rope_theta": 500.0,
    "rope_scaling": {"rope_type": "default", "mrope_section": [4, 2, 2], "mrope_interleaved": True},
}
QWEN = {
    "architectures": ["Qwen3VLForConditionalGeneration"],
    "model_type": "qwen3_vl",
    "image_token_id": FIRST,
    "vision_start_token_id": FIRST + 1,
    "vision_end_token_id": FIRST + 2,
    "text_config": QWEN_TEXT,
    "vision_config": TOWER
    | {"depth": 3, "num_heads": 2, "num_position_embeddings": 36, "out_hidden_size": 64}
    | {"spatial_merge_size": 2, "deepstack_visual_indexes": [0, 1]},
    "processor": LEVELS
    | {"patch_size": 4, "merge_size": 2, "temporal_patch_size": 2}
    | {"size": {"shortest_edge": 1024, "longest_edge": ROWS * 64}},
}
GEMMA4_TEXT = TEXT | {
    "model_type": "gemma4_text",
    "global_head_dim": 32,
    "sliding_window": 40,
    "layer_types": ["sliding_attention", "full_attention"],
    "hidden_size_per_layer_input": 0,
    "use_bidirectional_attention": "vision",
    "pad_token_id": FIRST + 3,
}
GEMMA4_TOWER = TOWER | {
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 24,
    "position_embedding_size": 3 * ROWS,
}
GEMMA4 = {
    "architectures": ["Gemma4ForConditionalGeneration"],
    "model_type": "gemma4",
    "image_token_id": FIRST,
    "boi_token_id": FIRST + 1,
    "eoi_token_id": FIRST + 2,
    "text_config": GEMMA4_TEXT,
    "vision_config": GEMMA4_TOWER | {"standardize": True},
    "processor": {"patch_size": 4, "max_soft_tokens": ROWS, "do_normalize": False}
    | {"image_mean": [0.0] * 3, "image_std": [1.0] * 3},
}
RECIPES = {
    "qwen3vl": QWEN,
    "qwen3vl-experts": QWEN
    | {
        "architectures": ["Qwen3VLMoeForConditionalGeneration"],
        "model_type": "qwen3_vl_moe",
        "text_config": QWEN_TEXT
        | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 96},
        "vision_config": QWEN["vision_config"] | {"deepstack_visual_indexes": [2]},
    },
    "qwen4exp": QWEN
    | {
        "architectures": ["Qwen4ExpForConditionalGeneration"],
        "model_type": "qwen4_exp",
        "text_config": family_models.config_of("qwen4-exp") | {"architectures": None},
        "vision_config": {k: v for k, v in QWEN["vision_config"].items() if "deepstack" not in k},
    },
    "gemma3": {
        "architectures": ["Gemma3ForConditionalGeneration"],
        "model_type": "gemma3",
        "image_token_index": FIRST,
        "boi_token_index": FIRST + 1,
        "eoi_token_index": FIRST + 2,
        "mm_tokens_per_image": 64,
        "text_config": TEXT
        | {"num_hidden_layers": 7, "sliding_window": 40, "query_pre_attn_scalar": 16},
        "vision_config": TOWER
        | {"num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 64}
        | {"vision_use_head": False},
        "processor": LEVELS | {"size": {"height": 64, "width": 64}, "image_seq_length": 64},
    },
    "gemma4": GEMMA4,
    "gemma4-small": GEMMA4
    | {
        "text_config": GEMMA4_TEXT
        | {"hidden_size_per_layer_input": 32, "use_bidirectional_attention": None},
        "vision_config": GEMMA4_TOWER | {"use_clipped_linears": True},
    },
    "gemma4-unified": GEMMA4
    | {
        "architectures": ["Gemma4UnifiedForConditionalGeneration"],
        "model_type": "gemma4_unified",
        "text_config": GEMMA4_TEXT | {"model_type": "gemma4_unified_text"},
        "vision_config": {"patch_size": 4, "pooling_kernel_size": 3, "mm_posemb_size": ROWS}
        | {"mm_embed_dim": 64, "output_proj_dims": 64},
        "audio_config": {"audio_embed_dim": 8, "output_proj_dims": 8},
    },
}


def family_of(name):
    kind = RECIPES[name]["model_type"].replace("qwen4_exp", "qwen3_vl")
    return next(key for key in MARKS if kind.startswith(key))


def template_of(name):
    content = vision_models.EITHER.replace("IMAGE", SHOWN[family_of(name)])
    return vision_models.FRAME.replace("CONTENT", content)


def vocabulary(name):
    """A context in which the tiny tokenizer has the family's tokens, and its template."""
    marks = MARKS[family_of(name)]
    return mock.patch.multiple(
        tiny,
        TOKENS=tiny.TOKENS + marks + LINE_ENDS,
        CONTROL=tiny.CONTROL + marks,
        ADDED=tiny.ADDED + LINE_ENDS,
        TEMPLATE=template_of(name),
    )


def config_of(name):
    size = FIRST + len(MARKS[family_of(name)] + LINE_ENDS)
    config = {key: value for key, value in RECIPES[name].items() if key != "processor"}
    sizes = {"vocab_size": size, "vocab_size_per_layer_input": size}
    return config | {"text_config": config["text_config"] | sizes}


def golden(name):
    return json.loads(RECORD.read_text())[name]


def make_tensor(model_type, name, shape):
    """The bounds are tight enough to act, and each is another."""
    if name.endswith(("_min", "_max")):
        size = 1 + tiny.hashed(name, 0, 1)[0] % np.uint64(16) / 16
        return np.array(-size if name.endswith("_min") else size, np.float32)
    if "language_model" in name or "lm_head" in name:
        values = family_models.make_tensor(model_type, name, shape, 0)
        return qwen4.adjust(name, values) if model_type == "qwen4_exp" else values
    if len(shape) > 3:
        return tiny.random_tensor(name, 0, shape, 1 / math.sqrt(math.prod(shape[1:])))
    if re.search("pos(ition)?_embed", name):
        return tiny.random_tensor(name, 0, shape, 1)
    values = family_models.make_tensor(model_type.replace("gemma3", "siglip"), name, shape, 0)
    return values * np.float32(8 if "std_bias" in name else 1)


def write_folder(folder, name, shapes=None):
    config = config_of(name)
    shapes = family_models.unfold_shapes(shapes or golden(name)["shapes"])
    weights = {key: make_tensor(config["model_type"], key, shape) for key, shape in shapes.items()}
    with vocabulary(name):
        family_models.write_files(folder, config, weights)
    words = json.loads((folder / "tokenizer.json").read_text())
    words["added_tokens"].sort(key=lambda token: token["id"])
    tiny.write_json(folder / "tokenizer.json", words)
    tiny.write_json(folder / "preprocessor_config.json", RECIPES[name]["processor"])
    return folder


# ---- GGUF ----


def convert(folder, name):
    """The model and its projector."""
    with vocabulary(name):
        words = tiny.gguf_tokenizer(len(tiny.TOKENS))
        kinds = [3 if t in tiny.CONTROL else 4 if t in tiny.ADDED else 1 for t in tiny.TOKENS]
    words["tokenizer.ggml.token_type"] = kinds
    return [converter.convert_tiny(folder, options, words) for options in ({}, {"mmproj": True})]


# From llama.cpp's names to Ollama's, in order.
OLLAMAS_NAMES = {
    "qwen3vl": {
        "patch_embd": "patch_embed",
        "position_embd": "pos_embed",
        "post_ln": "merger.norm",
        "mm.0": "v.merger.linear_fc1",
        "mm.2": "v.merger.linear_fc2",
        "deepstack.": "deepstack_merger.",
        ".fc": ".linear_fc",
        ".ln": ".norm",
        "ffn_up": "mlp.linear_fc1",
        "ffn_down": "mlp.linear_fc2",
    },
    "gemma3": {
        "_embd": "_embedding",
        "post_ln": "post_layernorm",
        "mm.": "mm.mm_",
        ".ln": ".layer_norm",
        "attn_out": "attn_output",
        "ffn_up": "mlp.fc1",
        "ffn_down": "mlp.fc2",
    },
    "gemma4-small": {},
}


def contents(path):
    reader = gguf.GGUFReader(path)
    fields = {key: field for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    return (
        {key: field.contents() for key, field in fields.items()},
        {tensor.name: tensor.data.astype(np.float32) for tensor in reader.tensors},
    )


def join_as_ollamas_qwen(settings, tower):
    """Its patches' frames are one tensor, and its queries, keys and values three."""
    frames = [tower.pop(f"v.patch_embd.weight{suffix}") for suffix in ("", ".1")]
    tower["v.patch_embd.weight"] = np.stack(frames, 2).reshape(-1, 2, *frames[0].shape[2:])
    for name in [name for name in tower if "attn_qkv" in name]:
        for part, values in zip("qkv", np.split(tower.pop(name), 3), strict=True):
            tower[name.replace("qkv", part)] = values
    for key in ["n_deepstack_layers", "vision.is_deepstack_layers", "vision.image_size"]:
        del settings[f"qwen3vl.{key}"]
    del settings["qwen3vl.vision.feed_forward_length"]
    settings["qwen3vl.vision.deepstack_visual_indexes"] = [0, 1]
    settings |= {f"qwen3vl.vision.{key}": n for key, n in QWEN["processor"]["size"].items()}


def write_as_ollama(path, folder, name):
    (settings, tensors), (projector, tower) = map(contents, convert(folder, name))
    prefix = settings["general.architecture"]
    settings |= {
        key.replace("clip", prefix): value
        for key, value in projector.items()
        if key.startswith("clip.vision.") and not re.search("projection_dim|projector_type", key)
    }
    if name == "qwen3vl":
        join_as_ollamas_qwen(settings, tower)
    if name == "gemma3":
        del settings["gemma3.vision.projector.scale_factor"]
        settings["gemma3.mm.tokens_per_image"] = RECIPES[name]["mm_tokens_per_image"]
    if name == "gemma4-small":
        tower |= dict.fromkeys(["v.clamp_data", "a.blk.0.ln1.weight"], np.ones(4, np.float32))
    for tensor, values in tower.items():
        for usual, own in OLLAMAS_NAMES[name].items():
            tensor = tensor.replace(usual, own)
        tensors[tensor] = values
    return tiny.write_gguf_file(path, settings, tensors, "F32")

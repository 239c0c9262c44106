"""Writes tiny seeded models of the families that differ from Llama by more than a setting.

    folder = write_folder(tmp_path / "model", "gemma4")
    file = write_gguf(tmp_path / "model.gguf", "gemma4")

A recipe, in recipes/, is little more than a config. tests/golden/make_families.py records which
tensors transformers saves for it, and the logits that it gives. A GGUF is what llama.cpp's
converter makes of the folder.
From a shell: `python -m support.models.family_models RECIPE PATH`; a .gguf path makes a GGUF.
"""

import importlib
import json
import math
import pkgutil
import re
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np

from support.models import converter, recipes
from support.models import tiny_models as tiny
from support.paths import GOLDEN_FOLDER

RECORDS = GOLDEN_FOLDER / "families"
IDS = list(range(0, len(tiny.TOKENS), 25))
# Both sides of a page, a chunk, the window of 40, RoPE's original 64, and attention's cut at 256.
POSITIONS = [0, 1, 5, 31, 32, 37, 39, 40, 41, 63, 64, 100, 159, 256, 299]
LATE_POSITIONS = [600, 1023, 1024, 1099]  # For a recipe that is as long.

RECIPES = {
    name: recipe
    for module in pkgutil.iter_modules(recipes.__path__)
    for name, recipe in importlib.import_module(f"{recipes.__name__}.{module.name}").RECIPES.items()
}


def config_of(name):
    return {k: v for k, v in RECIPES[name].items() if k not in recipes.OWN_KEYS}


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
            values = make_tensor(recipe["model_type"], tensor, shape, seed)
            weights[tensor] = recipe["adjust"](tensor, values) if "adjust" in recipe else values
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


def converted(name):
    """The converter's own file, which the caller must not change."""
    with tempfile.TemporaryDirectory() as folder:
        return converter.convert_tiny(
            write_folder(folder, name), RECIPES[name].get("converter", {})
        )


def gguf_metadata(name):
    fields = gguf.GGUFReader(converted(name)).fields
    architecture = fields["general.architecture"].contents()
    kept = ("general.architecture", f"{architecture}.")
    return {key: field.contents() for key, field in fields.items() if key.startswith(kept)}


def gguf_tensors(name):
    return {tensor.name: tensor.data for tensor in gguf.GGUFReader(converted(name)).tensors}


def write_gguf(path, name, *, dtype="F32", metadata=(), tensors=()):
    """`dtype` is for the matrices that a quantiser would change. None removes a key or a tensor."""
    metadata = gguf_metadata(name) | tiny.gguf_tokenizer(len(tiny.TOKENS)) | dict(metadata)
    return tiny.write_gguf_file(path, metadata, gguf_tensors(name) | dict(tensors), dtype)


if __name__ == "__main__":
    _, recipe, path = sys.argv
    print((write_gguf if path.endswith(".gguf") else write_folder)(path, recipe))

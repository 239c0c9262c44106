"""Writes seeded LoRA adapters for any folder, as PEFT saves them and as llama.cpp converts them.

    adapter = Adapter(shapes_of(model), seed=1)
    folder, file = adapter.write_folder(path), adapter.write_gguf(path / "a.gguf", "llama")

tests/golden/make_adapters.py checks both against those programs, and records PEFT's logits.
"""

import json
import math
import re
from pathlib import Path

import gguf
import numpy as np

from support.models import family_models, hybrid_models
from support.models import tiny_models as tiny

PREFIX = "base_model.model."
TABLES = re.compile(r"(embed_tokens(_per_layer)?|wte|wpe|embeddings|\.embed|shared)$")
# Parts that baton does not run, or cannot adapt.
LEFT_OUT = re.compile(
    r"\.experts\.|kv_b_proj|\.wo_a|ngram_embedding|qkvz|index_qk|^mtp\.|visual|vision|projector"
)


def header_of(folder):
    with (Path(folder) / "model.safetensors").open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    return {name: item["shape"] for name, item in header.items() if name != "__metadata__"}


def shapes_of(folder, ends=True):
    """By module: its outputs and inputs, or rows and width. `ends` are tables and heads."""
    shapes = {}
    for name, shape in header_of(folder).items():
        module = name.removesuffix(".weight")
        if len(shape) == 2 and module != name and not LEFT_OUT.search(name):
            shapes[module] = shape[::-1] if ".c_" in name else shape
    is_end = re.compile(rf"{TABLES.pattern}|lm_head")
    return {module: shape for module, shape in shapes.items() if ends or not is_end.search(module)}


def pattern_value(config, key, usual, module):
    matches = (v for k, v in config.get(key, {}).items() if re.match(rf"(.*\.)?({k})$", module))
    return next(matches, config[usual])


class Adapter:
    def __init__(self, shapes, seed=0, size=0.3, **settings):
        """Each term's output is about `size` times its input."""
        self.config = {"peft_type": "LORA", "r": 6, "lora_alpha": 9} | settings
        self.config["target_modules"] = sorted(shapes)
        self.terms = {}
        for module, (rows, columns) in shapes.items():
            rank = pattern_value(self.config, "rank_pattern", "r", module)
            scale = pattern_value(self.config, "alpha_pattern", "lora_alpha", module)
            scale /= math.sqrt(rank) if self.config.get("use_rslora") else rank
            down = tiny.random_tensor(f"{module}.A", seed, (rank, columns), 1 / math.sqrt(columns))
            up = tiny.random_tensor(f"{module}.B", seed, (rows, rank), size / scale / rank**0.5)
            self.terms[module] = up, down, scale

    def tensors(self):
        found = {}
        for module, (up, down, _) in self.terms.items():
            if TABLES.search(module):
                found |= {f"{module}.lora_embedding_A": up.T, f"{module}.lora_embedding_B": down.T}
            else:
                found |= {f"{module}.lora_A.weight": down, f"{module}.lora_B.weight": up}
        return {PREFIX + name: np.ascontiguousarray(values) for name, values in found.items()}

    def write_folder(self, folder, dtype="F32", tensors=(), **changes):
        """`tensors` adds some, or removes those given as None."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        tensors = {k: v for k, v in (self.tensors() | dict(tensors)).items() if v is not None}
        tiny.write_safetensors(folder / "adapter_model.safetensors", tensors, dtype)
        tiny.write_json(folder / "adapter_config.json", self.config | changes)
        return folder

    def gguf_tensors(self, architecture):
        """For llama, whose heads are 16 wide, and for the variants of qwen35."""
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 8)
        found = {}
        for module, (up, down, _) in self.terms.items():
            if architecture == "qwen35":
                name = hybrid_models.gguf_name(hybrid_models.TEXT, f"{module}.weight")
                if "out_proj" in module:
                    down = hybrid_models.take_turns(hybrid_models.TEXT, "linear_attn", down.T).T
                else:
                    up = hybrid_models.take_turns(hybrid_models.TEXT, module, up)
            else:
                name = f"{names.get_name(module)}.weight"
                if module.endswith(("q_proj", "k_proj")):
                    up = up[np.arange(len(up)).reshape(-1, 2, 8).transpose(0, 2, 1).ravel()]
            a, b = (up, down.T) if TABLES.search(module) else (down, up)
            found |= {f"{name}.lora_a": a, f"{name}.lora_b": b}
        return found

    def write_gguf(self, path, architecture="llama", dtype="F32", metadata=(), tensors=()):
        writer = gguf.GGUFWriter(path, architecture)
        own = {"general.type": "adapter", "adapter.type": "lora"}
        own["adapter.lora.alpha"] = float(self.config["lora_alpha"])
        tiny.add_metadata(writer, own | dict(metadata))
        for name, values in (self.gguf_tensors(architecture) | dict(tensors)).items():
            is_whole = dtype != "Q8_0" or values.shape[-1] % 32 == 0
            kind = gguf.GGMLQuantizationType[dtype if is_whole else "F16"]
            data = gguf.quantize(np.ascontiguousarray(values), kind)
            writer.add_tensor(name, data, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    def merge_into(self, weights, scale=1):
        merged = dict(weights)
        for module, (up, down, own) in self.terms.items():
            change = scale * own * up @ down
            merged[f"{module}.weight"] = weights[f"{module}.weight"] + (
                change.T if ".c_" in module else change
            )
        return merged


def with_head(shapes):
    """A tied head is a module too, though no tensor."""
    table = next(shape for name, shape in shapes.items() if name.endswith(("embed_tokens", "wte")))
    return shapes | {"lm_head": table}


PATTERNS = {
    "use_rslora": True,
    "rank_pattern": {"q_proj": 3, r"layers\.1\.mlp\..*": 17, "^model.embed_tokens": 2, "proj": 1},
    "alpha_pattern": {"layers.0.self_attn.v_proj": 40, "(v|up)_proj": 2.5},
}
# By name: how its model is written, and its settings. Each adapts every matrix and table.
CASES = {
    "llama": (tiny.write_folder, {}),
    "llama-patterns": (lambda path: tiny.write_folder(path, "llama-tied"), PATTERNS),
    "llama-odd": (lambda path: tiny.write_folder(path, "llama-odd"), {"r": 40}),
    "phi3": (lambda path: family_models.write_folder(path, "phi3"), {}),
    "gpt2": (lambda path: family_models.write_folder(path, "gpt2"), {"fan_in_fan_out": True}),
    "gemma2": (lambda path: family_models.write_folder(path, "gemma2"), {}),
    "qwen35": (lambda path: hybrid_models.write_folder(path, "qwen35", whole=False), {}),
}
TOKENS = tiny.random_tokens(45)


def write_case(name, folder):
    """The model's folder, and the adapter."""
    write, settings = CASES[name]
    model = write(folder)
    return model, Adapter(with_head(shapes_of(model)), **settings)


def sample(rows):
    return rows[np.ix_([0, 1, 17, 36, 37, 44], family_models.IDS)]


def for_real_model(folder):
    return Adapter(shapes_of(folder, ends=False), size=0.4, r=16, lora_alpha=32)

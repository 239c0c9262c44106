"""Models' and adapters' files, as support/model_files.h spells them."""

import json
import tempfile
from pathlib import Path

import gguf
import numpy as np

from seeds.cases import compact
from support.models import (
    adapters,
    converter,
    family_models,
    hybrid_models,
    image_families,
    low_bit_models,
    quantised_models,
    tiny_encoders,
    tiny_models,
    vision_models,
)
from support.speech import tiny_whispers


def bundle(files):
    def data(body):
        return body if isinstance(body, bytes) else compact(body).encode()

    return b"".join(f"\n==> {name}\n".encode() + data(body) for name, body in files.items())


def describe_gguf(path):
    """Most of a byte alphabet is left out, so that mutations fall elsewhere."""
    reader = gguf.GGUFReader(path)
    keys = {key: field.contents() for key, field in reader.fields.items() if key[:5] != "GGUF."}
    if keys.get("tokenizer.ggml.model") == "gpt2":
        for key in ["tokenizer.ggml.tokens", "tokenizer.ggml.token_type"]:
            keys[key] = keys[key][97:101] + keys[key][tiny_models.END_OF_TEXT :][:12]
        keys["tokenizer.ggml.tokens"][2] = "ab"
        keys |= {"tokenizer.ggml.merges": ["a b"], "tokenizer.ggml.bos_token_id": 4}
        keys |= {"tokenizer.ggml.eos_token_id": 6}
    shapes = {item.name: [int(item.tensor_type), *item.shape.tolist()] for item in reader.tensors}
    return keys | {"tensors": shapes}


def describe_file(path):
    data = path.read_bytes()
    if path.suffix == ".safetensors":
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        return {
            name: {k: v for k, v in item.items() if k != "data_offsets"}
            for name, item in header.items()
        }
    value = json.loads(data) if path.suffix == ".json" else data
    if path.name == "tokenizer.json" and value["model"]["type"] == "BPE":
        value["model"] |= {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}
        value["added_tokens"] = [
            {key: token[key] for key in ["id", "content", "special"]}
            for token in value["added_tokens"]
        ]
    return value


def describe_folder(folder):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return bundle({path.relative_to(folder): describe_file(path) for path in paths})


ENCODERS = [*tiny_encoders.EMBEDDERS, *tiny_encoders.RERANKERS, *tiny_encoders.T5S]


def gguf_models(work):
    path = work / "model.gguf"
    for variant in tiny_models.VARIANTS:
        yield tiny_models.write_gguf(path, variant, num_hidden_layers=1)
    yield tiny_models.write_gguf(path, dtype="Q4_0", num_hidden_layers=1)
    for name in family_models.RECIPES:
        if converter.is_present() and family_models.has_gguf(name):
            yield family_models.write_gguf(path, name)
    for variant in hybrid_models.VARIANTS:
        yield hybrid_models.write_gguf(path, variant)
    if converter.is_present():
        yield converter.convert_tiny(low_bit_models.write_rotated(work / "rotated"), {})
        yield low_bit_models.write_pair(work, "NVFP4", "mixtral")[0]
    for variant in ["bert", "xlm-roberta", "bert-rank", "xlm-roberta-rank", "flan-t5"]:
        yield tiny_encoders.write_gguf(tiny_encoders.write_folder(work / variant, variant), variant)


def low_bit_seeds(work):
    """The gguf package cannot read all these types. The layout of type 42 shows only in a real
    header's offsets."""
    plain = describe_gguf(low_bit_models.write_pair(work, "Q1_0")[1])
    for kind, (number, values) in low_bit_models.KINDS.items():
        tensors = {
            name: [number if "ffn" in name and shape[1:] and shape[0] % values == 0 else 0, *shape]
            for name, (_, *shape) in plain["tensors"].items()
        }
        yield bundle({"model.gguf": plain | {"tensors": tensors | {"output.scale": [0, 1]}}})
        if number == 42:
            start = low_bit_models.write_pair(work, kind)[0].read_bytes()[: 8 * 1024 + 1]
            yield bundle({"model.gguf": start})


def gguf_seeds():
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        for number, path in enumerate(gguf_models(work)):
            yield bundle({"model.gguf": describe_gguf(path)})
            if number % 8 == 0:
                header = path.read_bytes()[: gguf.GGUFReader(path).data_offset]
                yield bundle({"model.gguf": header + b"\0"})
        yield from low_bit_seeds(work)
        for kind in vision_models.KINDS:
            model = vision_models.write_gguf(work / "model.gguf", kind)
            projector = vision_models.write_projector(work / "mmproj.gguf", kind)
            yield bundle({path.name: describe_gguf(path) for path in [model, projector]})
        tiny_models.write_gguf(work / "split" / "model.gguf", split=True, num_hidden_layers=1)
        yield bundle({path.name: describe_gguf(path) for path in sorted(work.glob("split/*"))})


def adapter():
    """Bytes 0, 1 and 2 pick the models."""
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        llama = adapters.shapes_of(tiny_models.write_folder(work / "llama", num_hidden_layers=1))
        hybrid = adapters.shapes_of(hybrid_models.write_folder(work / "hybrid", "qwen35-odd"))
        hybrid = {module: shape for module, shape in hybrid.items() if ".layers.0." in module}
        saved = {f"{adapters.PREFIX}lm_head.base_layer.weight": np.ones(llama["lm_head"])}
        folders = [
            adapters.Adapter(llama).write_folder(work / "plain"),
            adapters.Adapter(llama, **adapters.PATTERNS).write_folder(work / "patterns", "BF16"),
            adapters.Adapter(llama).write_folder(work / "saved", tensors=saved),
        ]
        for model in (b"\0", b"\1"):
            yield from (model + describe_folder(folder) for folder in folders)
            for dtype in ("F16", "Q8_0"):
                path = adapters.Adapter(llama, r=32).write_gguf(work / "a.gguf", dtype=dtype)
                yield model + bundle({"adapter.gguf": describe_gguf(path)})
        yield b"\2" + describe_folder(adapters.Adapter(hybrid).write_folder(work / "delta"))


def folder_models(work):
    for number, variant in enumerate(tiny_models.VARIANTS):
        layout = {"version": 4 + number % 2, "shards": 1 + (number % 5 == 0), "dtype": "BF16"}
        yield tiny_models.write_folder(work / variant, variant, num_hidden_layers=1, **layout)
    folder = tiny_models.write_folder(work / "sampling", num_hidden_layers=1)
    defaults = {"temperature": 0.5, "top_k": 3, "eos_token_id": [1], "suppress_tokens": [2]}
    defaults |= {"bad_words_ids": [[3], [4, 5]], "begin_suppress_tokens": [6], "min_length": 9}
    defaults |= {"no_repeat_ngram_size": 2, "forced_bos_token_id": 7, "stop_strings": ["<think>"]}
    tiny_models.write_json(folder / "generation_config.json", defaults)
    yield folder
    yield from (family_models.write_folder(work / name, name) for name in family_models.RECIPES)
    yield from (hybrid_models.write_folder(work / name, name) for name in hybrid_models.VARIANTS)
    for kind in quantised_models.FORMATS:
        yield quantised_models.write_pair(work / kind, kind)[0]
    for name in ["gpt-oss", "gemma4-experts", "qwen35moe"]:
        config, weights = quantised_models.plain_model(name)
        weights = quantised_models.as_mlx(config, weights)
        yield quantised_models.write_pair(work / "mlx" / name, "mlx-4-32", config, weights)[0]
    yield low_bit_models.write_rotated(work / "rotated")
    yield from (tiny_encoders.write_folder(work / "encoders" / name, name) for name in ENCODERS)
    yield tiny_whispers.write_folder(work / "whisper")
    for kind in vision_models.KINDS:
        yield vision_models.write_folder(work / "vision" / kind, kind)
    for name in image_families.RECIPES:
        yield image_families.write_folder(work / "vision" / f"family-{name}", name)


def safetensors():
    with tempfile.TemporaryDirectory() as name:
        yield from map(describe_folder, folder_models(Path(name)))
    header = compact({"a": {"dtype": "F16", "shape": [2], "data_offsets": [0, 4]}}).encode()
    whole = len(header).to_bytes(8, "little") + header + bytes(4)
    yield bundle({"config.json": tiny_models.make_config("llama"), "model.safetensors": whole})

"""A file that we cannot run gets a message that names it and the cause, and never a signal."""

import json
import os
import random
import struct

import gguf
import numpy as np
import pytest

from support.models import logits
from support.models import tiny_models as tiny
from support.models.logits import DAMAGED, UNREADABLE, UNSUPPORTED, Refused, assert_refused
from support.models.tiny_models import write_folder, write_gguf, write_json

VECTOR = np.ones(64, np.float32)


@pytest.mark.parametrize("name", ["m.gguf", "model.safetensors"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"PK\3\4" + bytes(60), "PyTorch"),
        (b"tjgg\3\0\0\0", "before GGUF"),
        (b"Entry not found", "is not a "),
    ],
)
def test_files_that_are_no_model(tmp_path, name, content, cause):
    path = write_folder(tmp_path) / name
    path.write_bytes(content)
    assert_refused(path, DAMAGED, cause)


def test_paths_that_are_no_model(tmp_path):
    assert_refused(tmp_path / "absent.gguf", UNREADABLE, "No such file")
    assert_refused(tmp_path, DAMAGED, "has no config.json")
    os.mkfifo(tmp_path / "pipe.gguf")
    assert_refused(tmp_path / "pipe.gguf", UNREADABLE, "not a regular file")
    assert_refused(tmp_path, DAMAGED, "such as pipe.gguf")
    weights = write_folder(tmp_path) / "model.safetensors"
    assert_refused(weights.rename(tmp_path / "other.safetensors"), DAMAGED, "give a folder")
    assert_refused(tmp_path, DAMAGED, "neither model.safetensors")
    (tmp_path / "pytorch_model.bin").touch()
    assert_refused(tmp_path, UNSUPPORTED, "PyTorch")
    (tmp_path / "adapter_config.json").touch()
    assert_refused(tmp_path, UNSUPPORTED, "LoRA")


@pytest.mark.parametrize(
    ("changes", "status", "cause"),
    [
        ({"model_type": "mamba"}, UNSUPPORTED, '"mamba", and baton runs llama, mistral, mixtral'),
        ({"model_type": None}, DAMAGED, "model_type"),
        ({"architectures": ["LlamaForSequenceClassification"]}, UNSUPPORTED, "Classification"),
        ({"hidden_act": "mish"}, UNSUPPORTED, "mish"),
        ({"quantization_config": {"quant_method": "hqq"}}, UNSUPPORTED, "hqq"),
        ({"rope_scaling": {"rope_type": "dynamic"}}, UNSUPPORTED, "dynamic"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, UNSUPPORTED, "partial_rotary"),
        ({"layer_types": ["linear_attention"] * 2}, UNSUPPORTED, "layer_types"),
        ({"layer_types": ["full_attention"]}, UNSUPPORTED, "layer 1"),
        ({"num_hidden_layers": 1}, UNSUPPORTED, "model.layers.1."),
        ({"num_hidden_layers": 3}, DAMAGED, "no tensor model.layers.2."),
        ({"mlp_bias": True}, DAMAGED, "gate_proj.bias"),
        ({"mlp_bias": "no"}, DAMAGED, "mlp_bias"),
        ({"intermediate_size": 128}, DAMAGED, "is 96 x 64, but the settings call for 128 x 64"),
        ({"hidden_size": None}, DAMAGED, "hidden_size is missing"),
        ({"hidden_size": "64"}, DAMAGED, "hidden_size"),
        ({"hidden_size": 64.5}, DAMAGED, "hidden_size"),
        ({"hidden_size": 2**32 + 64}, DAMAGED, "hidden_size"),
        ({"num_attention_heads": 0}, DAMAGED, "num_attention_heads"),
        ({"num_key_value_heads": 3}, DAMAGED, "do not divide"),
        ({"head_dim": 15}, DAMAGED, "size 15"),
        ({"head_dim": 514}, DAMAGED, "head_dim"),
        ({"rms_norm_eps": float("nan")}, DAMAGED, "rms_norm_eps"),
        ({"rope_theta": float("inf")}, DAMAGED, "rope_theta"),
        ({"rope_scaling": {"type": "linear", "factor": 0}}, DAMAGED, "factor"),
        ({"rope_scaling": {"type": "llama3", "factor": 8}}, DAMAGED, "low_freq_factor"),
        ({"rope_scaling": 2}, DAMAGED, "RoPE"),
    ],
)
def test_configs(tmp_path, changes, status, cause):
    config = write_folder(tmp_path) / "config.json"
    write_json(config, tiny.make_config("llama") | changes)
    assert_refused(tmp_path, status, cause, config)


@pytest.mark.parametrize(
    ("metadata", "tensors", "status", "cause"),
    [
        ({"general.architecture": "rwkv7"}, {}, UNSUPPORTED, "rwkv7"),
        ({"general.architecture": "clip"}, {}, UNSUPPORTED, "mmproj"),
        ({"general.type": "adapter"}, {}, UNSUPPORTED, "LoRA"),
        ({"llama.expert_count": 8}, {}, DAMAGED, "expert_used_count is missing"),
        ({"llama.pooling_type": 4}, {}, UNSUPPORTED, "a decoder that reranks"),
        ({"llama.attention.causal": False}, {}, UNSUPPORTED, "bidirectional"),
        ({"llama.rope.scaling.type": "dynamic"}, {}, UNSUPPORTED, "dynamic"),
        ({"llama.rope.scaling.type": "longrope"}, {}, DAMAGED, "rope_factors_short"),
        ({"llama.rope.dimension_count": 8}, {}, UNSUPPORTED, "partial RoPE"),
        ({"llama.block_count": None}, {}, DAMAGED, "block_count is missing"),
        ({"llama.attention.head_count": [4, 2]}, {}, DAMAGED, "head_count"),
        ({"llama.context_length": -1}, {}, DAMAGED, "context_length is -1"),
        ({"general.alignment": 0}, {}, DAMAGED, "alignment"),
        ({}, {"blk.0.ffn_gate_inp.weight": VECTOR}, UNSUPPORTED, "blk.0.ffn_gate_inp.weight"),
        ({}, {"blk.1.attn_v.weight": None}, DAMAGED, "no tensor blk.1.attn_v.weight"),
        ({}, {"blk.0.attn_k.bias": VECTOR}, DAMAGED, "blk.0.attn_k.bias is 1 x 64"),
        ({}, {"output.weight": np.ones((9, 64), np.float32)}, DAMAGED, "has 9 rows"),
        ({}, {"rope_freqs.weight": np.zeros(8, np.float32)}, DAMAGED, "rope_freqs"),
    ],
)
def test_gguf_contents(tmp_path, metadata, tensors, status, cause):
    model = write_gguf(tmp_path / "m.gguf", metadata=metadata, tensors=tensors)
    assert_refused(model, status, cause)


def name(text):
    return struct.pack("<Q", len(text)) + text


def header(keys=(), tensors=()):
    return b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys)) + b"".join([*keys, *tensors])


def record(shape, kind=0, offset=0):
    return name(b"t") + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)


def nested(depth):
    arrays = struct.pack("<IQ", 9, 1) * depth
    return name(b"k") + struct.pack("<I", 9) + arrays + struct.pack("<IQB", 0, 1, 7)


@pytest.mark.parametrize(
    ("content", "status", "cause"),
    [
        (b"GGUF\1\0\0\0", UNSUPPORTED, "version 1"),
        (b"GGUF\0\0\0\3", UNSUPPORTED, "big-endian"),
        (b"GGUF\3\0\0\0" + b"\xff" * 16, DAMAGED, "claims"),
        (header([nested(2)]), DAMAGED, "holds no tensors"),
        (header([nested(10_000)]), DAMAGED, "too deeply"),
        (header([nested(0)] * 2), DAMAGED, "two keys named k"),
        (header([name(b"k") + struct.pack("<IIQ", 9, 8, 2**61)]), DAMAGED, "inside its header"),
        (header([], [record([8])] * 2), DAMAGED, "two tensors named t"),
        (header([], [record([2**32, 2**32])]), DAMAGED, "impossible size"),
        (header([], [record([8], offset=2**64 - 32)]), DAMAGED, "impossible offset"),
        (header([], [record([8], offset=4)]), DAMAGED, "not aligned"),
        (header([], [record([1] * 5)]), DAMAGED, "5 dimensions"),
        (header([], [record([48], kind=8)]), DAMAGED, "Q8_0 cannot hold"),
        (header([], [record([256], kind=31)]), UNSUPPORTED, "Q4_0_4_4"),
        (header([], [record([256], kind=999)]), UNSUPPORTED, "unknown type 999"),
        (header([], [record([1024])]), DAMAGED, "its tensors need 4160 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_gguf_containers(tmp_path, content, status, cause):
    (tmp_path / "m.gguf").write_bytes(content + bytes(96))
    assert_refused(tmp_path / "m.gguf", status, cause)


def entry(start, end, **changes):
    return {"dtype": "F32", "shape": [2], "data_offsets": [start, end]} | changes


@pytest.mark.parametrize(
    ("entries", "status", "cause"),
    [
        ([entry(0, 8, dtype="F8_E5M2")], UNSUPPORTED, "F8_E5M2"),
        ([entry(0, 8, shape=[-2])], DAMAGED, "no valid"),
        ([entry(0, 0, shape=[2**32, 2**32])], DAMAGED, "impossible size"),
        ([entry(0, 12)], DAMAGED, "do not fit"),
        ([entry(0, 8), entry(4, 12)], DAMAGED, "overlaps"),
        ([entry(0, 400, shape=[100])], DAMAGED, "download it again"),
    ],
)
def test_safetensors_containers(tmp_path, entries, status, cause):
    path = write_folder(tmp_path) / "model.safetensors"
    path.write_bytes(name(json.dumps(dict(enumerate(entries))).encode()) + bytes(16))
    assert_refused(tmp_path, status, cause, path)


def test_a_split_gguf_names_the_part_at_fault(tmp_path):
    write_gguf(tmp_path / "m.gguf", split=True)
    first, second, third = sorted(tmp_path.iterdir())
    assert len(gguf.GGUFReader(first).tensors) == 0
    assert_refused(second, DAMAGED, "give the first")
    second.unlink()
    assert_refused(first, UNREADABLE, "is missing", second)
    third.rename(second)
    assert_refused(first, DAMAGED, "does not hold part 2 of 3", second)


def test_a_sharded_folder_names_the_shard_at_fault(tmp_path):
    shard = write_folder(tmp_path, shards=2) / "model-00002-of-00002.safetensors"
    shard.unlink()
    assert_refused(tmp_path, UNREADABLE, "is missing", shard)
    index = tmp_path / "model.safetensors.index.json"
    write_json(index, {"weight_map": {"t": "../elsewhere.safetensors"}})
    assert_refused(tmp_path, DAMAGED, "same folder", index)


# ---- Seeded damage ----

ROUNDS = 60
FILES = ["m.gguf", "model.safetensors", "config.json"]


def damage_target(folder, file):
    """The path to open, the file to damage, and how much of that file is not tensor data."""
    if file == "m.gguf":
        path = write_gguf(folder / file, "llama3", dtype="Q8_0")
        return path, path, gguf.GGUFReader(path).data_offset
    path = write_folder(folder, "qwen3-yarn", version=5) / file
    content = path.read_bytes()
    return folder, path, min(len(content), 8 + int.from_bytes(content[:8], "little"))


@pytest.mark.parametrize("file", FILES)
def test_every_truncation_is_refused(tmp_path, file):
    model, path, header_bytes = damage_target(tmp_path, file)
    content, chance = path.read_bytes(), random.Random(1)
    inside = chance.sample(range(header_bytes), ROUNDS // 2)
    for size in [*range(10), *inside, len(content) // 2, len(content) - 1]:
        path.write_bytes(content[:size])
        assert_refused(model, DAMAGED, "", path)


def corrupt(content, header_bytes, chance):
    """In text, mostly digits: any other change would only ever test the JSON parser."""
    damaged = bytearray(content)
    digits = (
        [] if content[:4] == b"GGUF" else [i for i in range(header_bytes) if 48 <= content[i] < 58]
    )
    for _ in range(chance.randint(1, 3)):
        if digits and chance.random() < 0.8:
            damaged[chance.choice(digits)] = chance.choice(b"0123456789-")
        else:
            damaged[chance.randrange(header_bytes)] = chance.choice([0, 1, 9, 127, 128, 255])
    return damaged


@pytest.mark.parametrize("file", FILES)
def test_a_corrupt_file_is_refused_or_runs(tmp_path, file):
    model, path, header_bytes = damage_target(tmp_path, file)
    content, chance, refusals = path.read_bytes(), random.Random(2), 0
    for _ in range(ROUNDS):
        path.write_bytes(corrupt(content, header_bytes, chance))
        try:
            logits.compute(model, [1, 2, 3])
        except Refused as refusal:
            assert str(model) in refusal.message
            refusals += 1
    assert refusals > ROUNDS // 4

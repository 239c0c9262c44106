"""Loads tokenizers into baton, and compares its ids with their own."""

import json
import os
from pathlib import Path

import pytest

from support.text.tokenizing import (
    ADDED,
    CONTROL,
    SAMPLES,
    Baton,
    gguf_keys,
    random_texts,
    trained,
    write_folder,
    write_gguf,
)

TEXTS = SAMPLES + random_texts(1, 400, [*CONTROL, *ADDED, "<|im_", "<think", " wholeword"])
PRE_NAMES = {"llama3": "llama-bpe", "tekken": "tekken", "qwen2": "qwen2", "smollm": "smollm"}
TEMPLATE = "{{ '<|im_start|>user\n' + text.split('</think>')[-1] }}\t\t<think>"


def from_json(tmp_path, reference, **options):
    return Baton(write_folder(tmp_path / "model", json.loads(reference.to_str())), **options)


def from_gguf(tmp_path, style, changes=None, **options):
    keys = gguf_keys(trained(style), PRE_NAMES.get(style)) | (changes or {})
    return Baton(write_gguf(tmp_path / "model.gguf", keys), **options)


def assert_same_ids(baton, reference, texts, add_special=False):
    for text, ids in zip(texts, baton.encode(texts, add_special), strict=True):
        assert ids == reference.encode(text, add_special_tokens=add_special).ids, ascii(text[:300])


def corpus_file(name):
    if "BATON_CORPUS" not in os.environ:
        pytest.skip("BATON_CORPUS is not set")
    return Path(os.environ["BATON_CORPUS"], "vocab", f"ggml-vocab-{name}.gguf")


def corpus_cases(path):
    texts = Path(f"{path}.inp").read_bytes().split(b"\n__ggml_vocab_test__\n")[:-1]
    lines = Path(f"{path}.out").read_text().splitlines()
    assert len(texts) > 40
    return texts, [[int(token) for token in line.split()] for line in lines]


def end_tokens(tmp_path, types, keys=None, end_token=-1):
    keys = {"model": "llama", "scores": [0.0] * (3 + len(types))} | (keys or {})
    keys |= {"tokens": ["a", "b", "c", *types], "token_type": [1, 1, 1, *types.values()]}
    baton = Baton(write_gguf(tmp_path / "model.gguf", keys), end_token=end_token)
    found = baton.describe(*keys["tokens"])
    return [spelling for spelling, t in zip(keys["tokens"], found, strict=True) if t["is_end"]]

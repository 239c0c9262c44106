"""Damaged and unsupported tokenizer files are refused with their cause, and never crash."""

import json
import random

import pytest

from support.text.damaged_tokenizers import changed, is_refused, paths_in
from support.text.tokenizing import IO, MODEL, UNSUPPORTED, Baton, Refusal, write_folder, write_gguf

TOKENS = ["<unk>", "<s>", "</s>", "a", "b", "ab", "Ġ", "▁", "<0x63>"]
GGUF = {
    "model": "gpt2",
    "pre": "gpt-2",
    "tokens": TOKENS,
    "token_type": [2, 3, 3, 1, 1, 1, 1, 1, 6],
    "scores": [0.0] * len(TOKENS),
    "merges": ["a b"],
    "bos_token_id": 1,
}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False}
SPLIT = {"type": "Split", "pattern": {"Regex": r"\s+"}, "behavior": "Isolated", "invert": False}
JSON = {
    "added_tokens": [{"id": 1, "content": "<s>", "special": True, "lstrip": True}],
    "normalizer": {"type": "NFC"},
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [SPLIT, BYTE_LEVEL]},
    "post_processor": {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
        "special_tokens": {"<s>": {"ids": [1]}},
    },
    "model": {
        "type": "BPE",
        "unk_token": "<unk>",
        "vocab": {token: i for i, token in enumerate(TOKENS)},
        "merges": [["a", "b"]],
    },
}


def refusal_of(path):
    with pytest.raises(Refusal) as refusal:
        Baton(path).encode(["ab"])
    return refusal.value


def test_the_undamaged_files_work(tmp_path):
    for path in write_gguf(tmp_path / "model.gguf", GGUF), write_folder(tmp_path, JSON):
        assert Baton(path).encode(["<s>ab a"]) == [[1, 5, 6, 3]]


@pytest.mark.parametrize(
    "changes, status, cause",
    [
        ({"model": None}, MODEL, "has no tokenizer"),
        ({"model": "rwkv"}, UNSUPPORTED, 'model "rwkv" is not supported'),
        ({"pre": "gpt"}, UNSUPPORTED, 'pre-tokenizer "gpt" is not supported'),
        ({"pre": 3}, MODEL, "tokenizer.ggml.pre must be a string"),
        ({"tokens": None}, MODEL, "tokenizer.ggml.tokens must be present"),
        ({"tokens": [1, 2]}, MODEL, "tokens must be an array of strings"),
        ({"tokens": [*TOKENS[:-1], "x" * 5000]}, MODEL, "token 8 is 5000 bytes long"),
        ({"token_type": [1, 1]}, MODEL, "token_type must be an integer for each token"),
        ({"token_type": [1] * 8 + [7]}, MODEL, "token 8 has the unknown type 7"),
        ({"token_type": [6] * 9}, MODEL, "token 0 is a byte token"),
        ({"merges": None}, MODEL, "tokenizer.ggml.merges must be present"),
        ({"merges": ["a b", "ab"]}, MODEL, 'merge 1, "ab", is not two tokens'),
        ({"merges": [""]}, MODEL, "merge 0"),
        ({"merges": ["a z"]}, MODEL, 'merge 0 needs the token "z"'),
        ({"merges": ["b a"]}, MODEL, 'merge 0 needs the token "ba"'),
        ({"model": "llama", "scores": None}, MODEL, "scores must be a number for each token"),
        ({"model": "llama", "scores": [0.0]}, MODEL, "scores must be a number for each token"),
        ({"model": "llama", "scores": [float("nan")] * 9}, MODEL, "scores must be a number"),
        ({"bos_token_id": 9}, MODEL, "bos_token_id is 9, but the vocabulary has 9 tokens"),
        ({"eot_token_id": -2}, MODEL, "eot_token_id is -2"),
        ({"eos_token_id": "2"}, MODEL, "eos_token_id must be an integer"),
        ({"add_bos_token": "yes"}, MODEL, "add_bos_token must be a boolean"),
    ],
)
def test_gguf(tmp_path, changes, status, cause):
    refusal = refusal_of(write_gguf(tmp_path / "model.gguf", GGUF | changes))
    assert cause in str(refusal)
    assert refusal.status == status


STAGES = ["pre_tokenizer", "pretokenizers"]


@pytest.mark.parametrize(
    "path, value, status, cause",
    [
        (["model"], None, MODEL, "model.vocab must be an object"),
        (["model", "type"], "WordLevel", UNSUPPORTED, '"WordLevel" is not supported'),
        (["model"], {"vocab": {"a": 0}}, UNSUPPORTED, "WordPiece is supported only on plain text"),
        (["model", "dropout"], 0.1, UNSUPPORTED, "model.dropout"),
        (["model", "end_of_word_suffix"], "</w>", UNSUPPORTED, "model.end_of_word_suffix"),
        (["model", "merges"], {}, MODEL, "model.merges must be an array"),
        (["model", "merges", 0], ["a"], MODEL, "merge 0 must be a string, or a pair"),
        (["model", "merges", 0], ["a", "z"], MODEL, 'merge 0 needs the token "z"'),
        (["model", "vocab", "a"], -1, MODEL, 'the id of the token "a"'),
        (["model", "vocab", "a"], 1 << 40, MODEL, 'the id of the token "a"'),
        (["model", "vocab", "a"], 4, MODEL, "two tokens with the id 4"),
        (["added_tokens"], 7, MODEL, "added_tokens must be an array"),
        (["added_tokens", 0, "content"], None, MODEL, "added token 0 has no content"),
        (["added_tokens", 0, "single_word"], True, UNSUPPORTED, "single_word"),
        (["normalizer", "type"], "Nmt", UNSUPPORTED, 'normalizer: the type "Nmt"'),
        (["normalizer"], {"type": "Replace", "content": "x"}, UNSUPPORTED, '"type":"Replace"'),
        (["normalizer"], {"type": "Prepend", "prepend": "▁"}, UNSUPPORTED, "Prepend without"),
        (["normalizer"], [], MODEL, "normalizer: a stage has no type"),
        ([*STAGES, 0, "type"], "Whitespace", UNSUPPORTED, 'the type "Whitespace"'),
        ([*STAGES, 0, "behavior"], "Removed", UNSUPPORTED, '"behavior":"Removed"'),
        ([*STAGES, 0, "pattern", "Regex"], "(", UNSUPPORTED, 'split pattern "("'),
        ([*STAGES, 0, "pattern", "Regex"], "[a&&[^b]]", UNSUPPORTED, "intersects"),
        (STAGES, [BYTE_LEVEL, SPLIT], UNSUPPORTED, "is not supported here"),
        (STAGES, [SPLIT] * 9, UNSUPPORTED, "more than 8 split patterns"),
        (["post_processor", "type"], "BertProcessing", MODEL, 'the id of "cls"'),
        (["post_processor", "special_tokens"], {}, MODEL, 'no ids for "<s>"'),
        (["post_processor", "special_tokens", "<s>", "ids"], [9], MODEL, "outside the vocabulary"),
    ],
)
def test_tokenizer_json(tmp_path, path, value, status, cause):
    refusal = refusal_of(write_folder(tmp_path, changed(JSON, path, value)))
    assert str(refusal).startswith(str(tmp_path / "tokenizer.json"))
    assert cause in str(refusal)
    assert refusal.status == status


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
@pytest.mark.parametrize("text", ["", "[]", json.dumps(JSON)[:200], '{"eos_token": 2}'])
def test_unreadable_file(tmp_path, name, text):
    (write_folder(tmp_path, JSON) / name).write_text(text)
    refusal = refusal_of(tmp_path)
    assert str(tmp_path / name) in str(refusal)
    assert refusal.status == MODEL


def test_missing_file(tmp_path):
    refusal = refusal_of(tmp_path)
    assert str(tmp_path / "tokenizer.json") in str(refusal)
    assert refusal.status == IO


def test_any_value_anywhere_in_tokenizer_json(tmp_path):
    rng = random.Random(6)
    values = [None, True, -1, 20, 0.5, "", "\0", "a", [], [None, 1], {}, {"type": "Sequence"}]
    outcomes = {
        is_refused(write_folder(tmp_path, changed(JSON, path, value)))
        for path in paths_in(JSON)
        for value in rng.sample(values, 3)
    }
    assert outcomes == {True, False}


@pytest.mark.parametrize("model", ["gpt2", "llama"])
def test_changed_bytes_in_a_gguf(tmp_path, model):
    rng = random.Random(7)
    path = write_gguf(tmp_path / "model.gguf", GGUF | {"model": model})
    original = path.read_bytes()
    outcomes = set()
    for _ in range(100):
        damaged = bytearray(original)
        damaged[rng.randrange(len(damaged))] = rng.choice([0, 1, 4, 6, 0x20, 0x80, 0xFF])
        path.write_bytes(damaged)
        outcomes.add(is_refused(path))
    assert outcomes == {True, False}

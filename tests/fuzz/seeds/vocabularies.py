"""Tokenizers' files, each after a text."""

import base64
import json
import struct

import tokenizers

from seeds.model_files import bundle
from support.models import tiny_encoders
from support.text import encoder_tokenizers, tokenizing


def small_tokenizers():
    """In the styles that the tests train. Training would differ from run to run."""
    for normalizer, splitter, options, _ in tokenizing.styles().values():
        space = "▁" if "unk_token" in options else "Ġ"
        merges = [(space, "t"), ("h", "e"), (space + "t", "he"), ("a", "a"), ("aa", "aa")]
        words = [*tokenizing.CONTROL, space, *"theaÃ©1", "<0xC3>", *map("".join, merges)]
        ids = {word: number for number, word in enumerate(words)}
        result = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, **options))
        result.normalizer, result.pre_tokenizer = normalizer, splitter
        result.add_special_tokens(tokenizing.CONTROL[:3])
        result.add_tokens([tokenizers.AddedToken("<think>", lstrip=True), "\t\t"])
        yield result
    for kind, normalizer, splitter, framer in encoder_tokenizers.styles().values():
        result = tiny_encoders.make_tokenizer("bert" if kind == "WordPiece" else "t5")
        result.normalizer, result.pre_tokenizer = normalizer, splitter
        result.post_processor = framer
        yield result


def tokenizer():
    # A trie in which "a" becomes "é".
    units = [0] * 128
    units[0x61], units[0x60] = 1 << 10 | 1 << 8 | 0x61, 1 << 31
    character_map = struct.pack("<129I", 512, *units) + "é\0".encode()
    precompiled = {"type": "Precompiled"}
    precompiled["precompiled_charsmap"] = base64.b64encode(character_map).decode()
    roles = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "add_bos_token": True}
    roles |= {"tokenizer_class": "T5Tokenizer", "added_tokens_decoder": {}}
    roles["added_tokens_decoder"]["2000"] = {"content": "AAÉ", "normalized": True}
    text = " the aaaa's <s>É\u0301 潮\t\t <think>123\r\n.".encode()
    lines = "\ufeff[PAD]\r\n[UNK]\n[CLS]\n[SEP]\n\nthe\na\n##a\nthe".encode()
    beside = {"added_tokens.json": {"<think>": 9}, "config.json": {"model_type": "bert"}}
    beside["tokenizer_config.json"] = {"do_lower_case": False, "unk_token": {"content": "[PAD]"}}
    yield text + bundle({"vocab.txt": lines} | beside)
    for number, small in enumerate(small_tokenizers()):
        description = json.loads(small.to_str())
        yield text + bundle({"tokenizer.json": description, "tokenizer_config.json": roles})
        if description["model"]["type"] == "BPE":
            name = [None, "llama-bpe", "qwen2", "tekken", "smollm"][number % 5]
            keys = tokenizing.gguf_keys(small, name)
        else:
            yield text + bundle({"tokenizer.json": description | {"normalizer": precompiled}})
            keys = {"tokens": ["<s>", "</s>", "<unk>", "▁", "▁the", "a"], "scores": [-1.0] * 6}
            keys |= {
                "token_type": [3, 3, 2, 1, 1, 1],
                "unknown_token_id": 2,
                "bos_token_id": 0,
                "seperator_token_id": 1,
                "eos_token_id": 1,
            }
            keys |= {"model": ["bert", "t5"][number % 2], "remove_extra_whitespaces": True}
        yield text + bundle({"model.gguf": {f"tokenizer.ggml.{k}": v for k, v in keys.items()}})

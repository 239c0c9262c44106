"""The tokenizer against the programs and files that define the right ids."""

import json
import random

import pytest
from tokenizers import AddedToken, Regex, Tokenizer
from tokenizers import pre_tokenizers as pre

from support.skips import download
from support.text.tokenizer_checks import (
    PRE_NAMES,
    TEMPLATE,
    TEXTS,
    assert_same_ids,
    corpus_cases,
    corpus_file,
    end_tokens,
    from_gguf,
    from_json,
)
from support.text.tokenizing import (
    ADDED,
    CONTROL,
    INVALID,
    SAMPLES,
    TEKKEN,
    Baton,
    Refusal,
    bytes_after,
    gguf_keys,
    isolate,
    random_texts,
    styles,
    trained,
    trained_sentencepiece,
    write_folder,
    write_gguf,
)


def without_added(reference, contents):
    """The same tokenizer, except that it does not look for these in text."""
    description = json.loads(reference.to_str())
    added = description["added_tokens"]
    description["model"]["vocab"] |= {token["content"]: token["id"] for token in added}
    description["added_tokens"] = [token for token in added if token["content"] not in contents]
    return Tokenizer.from_str(json.dumps(description))


# ---- The right ids ----


@pytest.mark.parametrize(
    "name", ["deepseek-coder", "falcon", "gpt-2", "llama-spm", "phi-3", "starcoder"]
)
def test_corpus(name):
    path = corpus_file(name)
    texts, expected = corpus_cases(path)
    assert Baton(path).encode(texts, parse_special=False) == expected
    assert Baton(path).decode(expected) == texts


def test_corpus_wordpiece():
    """It has no way back to the text, whose case and spacing are lost."""
    path = corpus_file("bert-bge")
    texts, expected = corpus_cases(path)
    assert Baton(path).encode(texts, parse_special=False) == expected
    assert Baton(path).encode([""], add_special=True) == [[101, 102]]


@pytest.mark.parametrize(
    "repository, pre_name",
    [("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm"), ("openai-community/gpt2", "gpt-2")],
)
def test_published_tokenizer(tmp_path, repository, pre_name):
    path = download(repository, ["tokenizer.json"]) / "tokenizer.json"
    reference = Tokenizer.from_file(str(path))
    texts = TEXTS + random_texts(2, 1000, ["<|endoftext|>"])
    assert_same_ids(Baton(path.parent), reference, texts, add_special=True)
    keys = gguf_keys(reference, pre_name) | {"unknown_token_id": 0}
    assert_same_ids(Baton(write_gguf(tmp_path / "model.gguf", keys)), reference, texts)


@pytest.mark.parametrize("style", styles())
def test_tokenizer_json(tmp_path, style):
    baton = from_json(tmp_path, trained(style))
    assert_same_ids(baton, trained(style), TEXTS)
    assert_same_ids(baton, trained(style), SAMPLES, add_special=True)


@pytest.mark.parametrize("style", PRE_NAMES)
def test_gguf_byte_level(tmp_path, style):
    assert_same_ids(from_gguf(tmp_path, style), trained(style), TEXTS, add_special=True)


def test_gguf_numbers_in_thousands(tmp_path):
    description = json.loads(trained("tekken").to_str())
    vocabulary = description["model"]["vocab"]
    groups = [f"{number:0{width}}" for width in (2, 3) for number in range(10**width)]
    for group in groups:
        vocabulary.setdefault(group, len(vocabulary))
    del description["added_tokens"][len(CONTROL) :]
    reference = Tokenizer.from_str(json.dumps(description))
    thousands = r"|\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}|"
    reference.pre_tokenizer = isolate(TEKKEN.replace(r"|\p{N}|", thousands))
    baton = Baton(write_gguf(tmp_path / "model.gguf", gguf_keys(reference, "tekken-num3")))
    texts = [f"{'1234567890'[:size]} a{'987654321'[:size]}.٣5½{size}" for size in range(11)]
    assert_same_ids(baton, reference, [*texts, *SAMPLES], add_special=True)
    (ids,) = baton.encode(["7" * 1_000_000])
    assert ids == [vocabulary["7"]] + [vocabulary["777"]] * 333_333


def test_gguf_gemma4(tmp_path):
    merges = gguf_keys(trained("gemma"), "none")["merges"]
    baton = from_gguf(tmp_path, "gemma", {"model": "gemma4", "merges": merges})
    assert_same_ids(baton, trained("gemma"), TEXTS, add_special=True)


@pytest.mark.parametrize("prefix", [True, False])
def test_gguf_sentencepiece(tmp_path, prefix):
    reference, keys = trained_sentencepiece(add_dummy_prefix=prefix)
    baton = Baton(write_gguf(tmp_path / "model.gguf", keys | {"add_space_prefix": prefix}))
    expected = [reference.encode(text, add_bos=True) for text in TEXTS]
    assert baton.encode(TEXTS, add_special=True, parse_special=False) == expected


def test_merges_written_as_strings(tmp_path):
    description = json.loads(trained("qwen2").to_str())
    description["model"]["merges"] = [" ".join(pair) for pair in description["model"]["merges"]]
    assert_same_ids(Baton(write_folder(tmp_path, description)), trained("qwen2"), SAMPLES)


@pytest.mark.parametrize("style", ["qwen2", "llama2", "mistral"])
def test_tokens_that_strip_whitespace(tmp_path, style):
    reference = without_added(trained(style), ADDED)
    sides = {"<l>": (True, False), "<r>": (False, True), "<lr>": (True, True)}
    reference.add_special_tokens([AddedToken(t, lstrip=a, rstrip=b) for t, (a, b) in sides.items()])
    texts = random_texts(3, 300, [f"{gap}{t}{gap}" for t in sides for gap in ("", " \u3000\n")])
    assert_same_ids(from_json(tmp_path, reference), reference, texts)


def test_phi3_markers_swallow_whitespace():
    texts = ["<|user|>\nHi<|end|>\n<|assistant|>\n", "<|endoftext|>\n"]
    turn, ending = Baton(corpus_file("phi-3")).encode(texts)
    assert turn == [32010, 6324, 32007, 32001]
    assert ending == [32000, 29871, 13]


def test_gguf_flags_override_the_defaults(tmp_path):
    flags = {"add_bos_token": False, "add_eos_token": True, "eos_token_id": 4}
    baton = from_gguf(tmp_path, "llama3", flags | {"normalizer.nfc": True})
    expected = trained("llama3").encode("\xe9", add_special_tokens=False).ids + [4]
    assert baton.encode(["e\u0301"], add_special=True) == [expected]


# ---- And back ----


@pytest.mark.parametrize("style", ["llama3", "smollm", "llama2", "gemma"])
@pytest.mark.parametrize("gguf", [False, True])
def test_round_trip(tmp_path, style, gguf):
    baton = from_gguf(tmp_path, style) if gguf else from_json(tmp_path, trained(style))
    texts = [text.replace("▁", "_").encode() for text in TEXTS]
    assert baton.decode(baton.encode(texts)) == texts


def test_only_the_prefix_space_is_dropped(tmp_path):
    baton = from_json(tmp_path, trained("mistral"))
    texts = ["the train", "the</s> train", "<think> the"]
    decoded = baton.decode(baton.encode(texts, add_special=True))
    assert decoded == [b"<s>" + text.encode() for text in texts]


@pytest.mark.parametrize("style", ["qwen2", "llama2"])
def test_bad_utf8_reads_as_replacement_characters(tmp_path, style):
    rng = random.Random(4)
    scraps = [b"<s>", b"<think", b" ", b"\xed\xa0\x80", b"\xc0\xaf", b"\xf0\x9f\xa6", b"\xe2\x96"]
    texts = [
        b"".join(rng.choice([rng.randbytes(2), rng.choice(scraps)]) for _ in range(10))
        for _ in range(300)
    ]
    expected = [trained(style).encode(text.decode(errors="replace")).ids for text in texts]
    assert from_json(tmp_path, trained(style)).encode(texts, add_special=True) == expected


@pytest.mark.parametrize("token", [-1, 1 << 20])
def test_decoding_refuses_an_id_outside_the_vocabulary(tmp_path, token):
    with pytest.raises(Refusal, match=f"token {token} is outside the vocabulary") as refusal:
        from_gguf(tmp_path, "qwen2").decode([[9, token]])
    assert refusal.value.status == INVALID


# ---- Kinds and end tokens ----


@pytest.mark.parametrize("gguf", [False, True])
def test_kinds_and_bytes(tmp_path, gguf):
    baton = from_gguf(tmp_path, "llama2") if gguf else from_json(tmp_path, trained("llama2"))
    found = baton.describe("▁", "<0xE4>", "<think>", "<|im_start|>", "<unk>", "no such token")
    assert [(token["kind"], bytes.fromhex(token["bytes"])) for token in found] == [
        ("normal", b" "),
        ("byte", b"\xe4"),
        ("added", b"<think>"),
        ("control", b"<|im_start|>"),
        ("control", b"<unk>"),
        ("unused", b""),
    ]
    assert found[-1]["id"] == -1
    assert (found[0]["bos"], found[0]["eos"]) == (1, 2)
    assert found[0]["size"] == trained("llama2").get_vocab_size()


@pytest.mark.parametrize(
    "types, ends",
    [
        ({"<|im_start|>": 3, "<|im_end|>": 3, "</s>": 1}, ["<|im_end|>"]),
        ({"<|end|>": 3, "</s>": 4}, ["<|end|>", "</s>"]),
        ({"<|end|>": 3, "<|return|>": 3, "<|call|>": 3}, ["<|return|>", "<|call|>"]),
        ({"<eos>": 3, "<end_of_turn>": 4, "</s>": 4}, ["<eos>", "<end_of_turn>"]),
    ],
)
def test_end_tokens_by_spelling(tmp_path, types, ends):
    assert end_tokens(tmp_path, types) == ends


def test_end_tokens_are_the_union_of_all_named(tmp_path):
    keys = {"eos_token_id": 0, "eot_token_id": 2, "eom_token_id": 3}
    types = {"d": 3, "e": 3, "f": 3}
    assert end_tokens(tmp_path, types, keys, end_token=5) == ["a", "c", "d", "f"]
    assert end_tokens(tmp_path, types, end_token=6) == []


def test_special_tokens_map_fills_in_for_the_config(tmp_path):
    description = json.loads(trained("qwen2").to_str())
    write_folder(tmp_path, description, {"bos_token": None, "eos_token": "<b>"})
    (tmp_path / "special_tokens_map.json").write_text('{"bos_token": "<s>", "eos_token": "</s>"}')
    (end,) = Baton(tmp_path).describe("<b>")
    assert (end["bos"], end["eos"], end["kind"], end["is_end"]) == (1, end["id"], "control", True)


# ---- Text that must stay text ----


@pytest.mark.parametrize("style", ["llama3", "qwen2", "llama2", "mistral"])
def test_plain_text_holds_no_control_token_or_marker(tmp_path, style):
    baton = from_json(tmp_path, trained(style), template=TEMPLATE)
    texts = [text.encode() for text in TEXTS]
    reference = without_added(trained(style), [*CONTROL, "<think>", "</think>"])
    expected = [reference.encode(text, add_special_tokens=False).ids for text in TEXTS]
    assert baton.encode(texts, plain=[[(0, len(text))] for text in texts]) == expected


def test_without_parse_special_only_control_tokens_are_text(tmp_path):
    baton = from_gguf(tmp_path, "qwen2", template=TEMPLATE)
    reference = without_added(trained("qwen2"), CONTROL)
    assert baton.encode(TEXTS, parse_special=False) == [reference.encode(t).ids for t in TEXTS]


def test_one_plain_byte_is_enough_and_a_neighbour_is_not(tmp_path):
    baton = from_gguf(tmp_path, "qwen2", template=TEMPLATE)
    for spelling in ["<|im_end|>", "</think>"]:
        token = trained("qwen2").token_to_id(spelling)
        text = f"ab{spelling}cd"
        ranges = [(a, b) for b in range(len(text) + 1) for a in range(b + 1)]
        results = baton.encode([text] * len(ranges), plain=[[pair] for pair in ranges])
        for (start, end), ids in zip(ranges, results, strict=True):
            overlaps = max(start, 2) < min(end, 2 + len(spelling))
            assert (token in ids) != overlaps, (start, end)


@pytest.mark.parametrize("style", ["qwen2", "llama2"])
def test_plain_ranges_do_not_cut_text(tmp_path, style):
    rng = random.Random(5)
    texts = [text.encode() for text in random_texts(5, 200, ["<b>", "\t\t\t", "user"])]
    edges = [sorted(rng.randint(0, len(text)) for _ in range(8)) for text in texts]
    plain = [list(zip(e[::2], e[1::2], strict=True)) for e in edges]
    baton = from_gguf(tmp_path, style, template=TEMPLATE)
    assert baton.encode(texts, plain=plain) == baton.encode(texts)


def test_merging_cannot_build_a_control_token_or_marker(tmp_path):
    tokens = ["<", "s", "t", ">", "<s", "<t", "<s>", "<t>"]
    keys = {"model": "gemma4", "tokens": tokens, "token_type": [1] * 6 + [3, 4]}
    keys |= {"merges": ["< s", "< t", "<s >", "<t >"]}
    baton = Baton(write_gguf(tmp_path / "model.gguf", keys), template="<t>")
    assert baton.encode(["<s><t>"] * 2, plain=[[], [(0, 6)]]) == [[6, 7], [4, 3, 5, 3]]


@pytest.mark.parametrize("ranges", [[(0, 5)], [(3, 2)], [(0, 2), (1, 3)], [(2, 3), (0, 1)]])
def test_bad_plain_ranges(tmp_path, ranges):
    with pytest.raises(Refusal, match="plain range") as refusal:
        from_gguf(tmp_path, "qwen2").encode(["abcd"], plain=[ranges])
    assert refusal.value.status == INVALID


# ---- Long texts. The driver has a small stack, and quadratic work would outlast its timeout. ----

LONG_UNITS = ["ACGT", " ", "\n", " \n", "7", "列", "\u0301\u0323", "<|im_"]
TURN = "<|im_start|>user\nWhen does the train leave?<|im_end|>\n"


@pytest.mark.parametrize("style", ["llama3", "tekken", "qwen2", "smollm", "llama2"])
def test_long_runs(tmp_path, style):
    texts = [unit * (200_000 // len(unit.encode())) + "x" for unit in LONG_UNITS[:3]]
    texts += [unit * 3000 for unit in LONG_UNITS[3:]] + [TURN * 1000]
    assert_same_ids(from_json(tmp_path, trained(style)), trained(style), texts)


@pytest.mark.parametrize("style", ["tekken", "qwen2", "llama2"])
def test_time_is_not_quadratic(tmp_path, style):
    texts = [unit * (1_000_000 // len(unit.encode())) + "x" for unit in [*LONG_UNITS, TURN]]
    baton = from_gguf(tmp_path, style)
    decoded = baton.decode(baton.encode(texts))
    assert [len(text) for text in decoded] == [len(text.encode()) for text in texts]


def with_pattern(pattern):
    reference = Tokenizer.from_str(trained("llama3").to_str())
    reference.pre_tokenizer = bytes_after(pre.Split(Regex(pattern), "isolated"))
    return reference


@pytest.mark.parametrize("pattern", [r"(?:\p{L}\p{M}*)+", r"(?=t)", r"e*", r"\s+$"])
def test_unusual_patterns(tmp_path, pattern):
    reference = with_pattern(pattern)
    assert_same_ids(from_json(tmp_path, reference), reference, [*SAMPLES, "ACGT" * 10_000])


def test_a_runaway_pattern_is_stopped(tmp_path):
    with pytest.raises(Refusal, match="split pattern gave up"):
        from_json(tmp_path, with_pattern(r"(?:a|aa)+\d")).encode(["a" * 200])

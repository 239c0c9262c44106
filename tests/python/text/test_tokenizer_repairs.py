"""Tokenizers whose files leave something out, or say it wrongly."""

import itertools
import json

import gguf
import pytest
import sentencepiece
from tokenizers import AddedToken, Tokenizer
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from support.models import real_encoders as real
from support.skips import download
from support.text.encoder_tokenizers import trained as trained_encoder
from support.text.encoder_tokenizers import wordpiece_keys
from support.text.tokenizer_checks import (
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
    MODEL,
    SAMPLES,
    Baton,
    Refusal,
    gguf_keys,
    random_texts,
    trained,
    trained_sentencepiece,
    write_folder,
    write_gguf,
)


def corpus_keys(name):
    fields = gguf.GGUFReader(corpus_file(name)).fields
    prefix = "tokenizer.ggml."
    return {k.removeprefix(prefix): v.contents() for k, v in fields.items() if k.startswith(prefix)}


# ---- The pre-tokenizer ----


@pytest.mark.parametrize(
    "repository, name",
    [("HuggingFaceTB/SmolLM2-135M-Instruct", "default"), ("openai-community/gpt2", None)],
)
def test_a_published_vocabulary_needs_no_name_for_its_pattern(tmp_path, repository, name):
    reference = Tokenizer.from_file(
        str(download(repository, ["tokenizer.json"]) / "tokenizer.json")
    )
    keys = gguf_keys(reference, "none") | {"pre": name}
    assert_same_ids(Baton(write_gguf(tmp_path / "m.gguf", keys)), reference, TEXTS)


@pytest.mark.parametrize("name", [None, "", "default"])
def test_any_other_vocabulary_is_refused_without_one(tmp_path, name):
    with pytest.raises(Refusal, match="tokenizer.ggml.pre is missing.*--pre-tokenizer") as refusal:
        from_gguf(tmp_path, "llama3", {"pre": name}).encode(["a"])
    assert refusal.value.status == MODEL


# ---- Tokens of the wrong type ----


def test_end_tokens_that_are_typed_as_normal(tmp_path):
    types = {"<eos>": 1, "<turn|>": 1, "</s>": 4, "<b>": 1}
    assert end_tokens(tmp_path, types) == ["<eos>", "<turn|>"]


def test_an_end_spelling_that_tokenizer_json_does_not_add_stays_text(tmp_path):
    description = json.loads(trained("llama3").to_str()) | {"added_tokens": []}
    assert_same_ids(
        Baton(write_folder(tmp_path, description, {})),
        Tokenizer.from_str(json.dumps(description)),
        ["a<|im_end|>b"],
    )


def test_ollamas_list_of_end_tokens(tmp_path):
    assert end_tokens(tmp_path, {"d": 3, "e": 3}, {"eos_token_ids": [1, 4, 99]}) == ["b", "e"]


def test_control_tokens_that_are_typed_as_normal(tmp_path):
    keys = gguf_keys(trained("llama3"), "llama-bpe")
    types = [
        1 if kind == 3 and token != "<unk>" else kind
        for token, kind in zip(keys["tokens"], keys["token_type"], strict=True)
    ]
    baton = from_gguf(tmp_path, "llama3", {"token_type": types, "eos_token_id": 2})
    assert_same_ids(baton, trained("llama3"), TEXTS)


# ---- Gemma, as Ollama converts it ----


def test_gemma3_has_no_prefix_and_matches_its_tags_whole(tmp_path):
    symbols = ["<start_of_turn>", "<table>", "</table>"]
    reference, keys = trained_sentencepiece(add_dummy_prefix=False, user_defined_symbols=symbols)
    baton = Baton(write_gguf(tmp_path / "m.gguf", keys, "gemma3"))
    texts = SAMPLES + random_texts(21, 200, symbols)
    assert baton.encode(texts, parse_special=False) == reference.encode(texts)


def test_gemma4_is_merged_by_rank_and_opens_with_bos(tmp_path):
    keys = gguf_keys(trained("gemma"), "gemma4") | {"model": "llama", "add_bos_token": False}
    keys["scores"] = [float(token) for token in range(len(keys["tokens"]))]
    baton = Baton(write_gguf(tmp_path / "m.gguf", keys, "gemma4"))
    assert_same_ids(baton, trained("gemma"), TEXTS, add_special=True)


# ---- What llama.cpp's converter loses or notes ----


def test_scores_that_were_lost(tmp_path):
    reference, keys = trained_sentencepiece()
    keys["scores"] = [-1000.0] * len(keys["tokens"])
    texts = [" ".join(text.replace("▁", "").split()) for text in TEXTS]
    found = Baton(write_gguf(tmp_path / "m.gguf", keys)).encode(texts, parse_special=False)
    assert found == reference.encode(texts)


def test_llama2_with_its_scores_lost(tmp_path):
    keys = corpus_keys("llama-spm") | {"scores": [-1000.0] * 32000}
    texts, expected = corpus_cases(corpus_file("llama-spm"))
    assert (
        Baton(write_gguf(tmp_path / "m.gguf", keys)).encode(texts, parse_special=False) == expected
    )


def test_a_prefix_only_at_the_start(tmp_path):
    baton = from_gguf(tmp_path, "mistral", {"metaspace.prepend_scheme": "first"})
    assert_same_ids(baton, trained("mistral"), TEXTS)


def test_lower_case_outside_wordpiece(tmp_path):
    reference = Tokenizer.from_str(trained("smollm").to_str())
    reference.normalizer = norm.Lowercase()
    baton = from_gguf(tmp_path, "smollm", {"normalizer.lowercase": True})
    assert_same_ids(baton, reference, SAMPLES)


@pytest.mark.parametrize("style", ["uncased", "cased"])
def test_wordpiece_that_does_not_say_whether_it_keeps_case(tmp_path, style):
    reference = trained_encoder(style)
    keys = wordpiece_keys(reference)
    assert_same_ids(Baton(write_gguf(tmp_path / "m.gguf", keys)), reference, SAMPLES[:-1])


# ---- Added tokens ----


@pytest.mark.parametrize("style", ["uncased", "plain", "by_word"])
def test_added_tokens_that_are_matched_after_normalising(tmp_path, style):
    reference = Tokenizer.from_str(trained_encoder(style).to_str())
    if style == "by_word":
        reference.normalizer = norm.Lowercase()
    reference.add_tokens(["COVID", "covidé", "Mot Juste", AddedToken("Kelp", normalized=False)])
    extras = ["COVID", "Covid", " covid ", "COVIDÉ", "mot juste", "mot  juste", "Kelp", "kelp"]
    assert_same_ids(from_json(tmp_path, reference), reference, random_texts(22, 300, extras))


def test_a_normalised_marker_stays_text_in_a_plain_range(tmp_path):
    description = json.loads(trained("qwen2").to_str())
    for token in description["added_tokens"]:
        token["normalized"] = True
    baton = Baton(write_folder(tmp_path, description), template=TEMPLATE)
    for text in ("<think>", "<|im_end|>"):
        whole, plain = baton.encode([text] * 2, plain=[[], [(0, len(text))]])
        assert whole == [trained("qwen2").token_to_id(text)]
        assert len(plain) > 1


def test_added_tokens_that_only_the_config_lists(tmp_path):
    reference = Tokenizer.from_str(trained("qwen2").to_str())
    size = reference.get_vocab_size()
    listed = {0: {"content": "<unk>", "special": True}, size: {"content": "<tool_call>"}}
    folder = write_folder(
        tmp_path, json.loads(reference.to_str()), {"added_tokens_decoder": listed}
    )
    assert Baton(folder).encode(["<tool_call><unk>"]) == [[size, 0]]


# ---- T5 ----

GAPS = ["", " ", "  ", "\n", " \n", "\t", "\r\n", "\xa0", "\u3000", "\u200b"]
SPACED = [f"{a}Hello{b}world.{c}" for a, b, c in itertools.product(GAPS, repeat=3)] + GAPS


@pytest.fixture(scope="module")
def flan():
    """Its folder, and the tokenizer that transformers' T5Tokenizer makes of that."""
    folder = download(real.FLAN)
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    reference.pre_tokenizer = pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()])
    return folder, reference


def flan_as_gguf(path, folder):
    """As llama.cpp's converter writes it: SentencePiece's tokens, and then padding."""
    description = json.loads((folder / "tokenizer.json").read_text())
    tokens, scores = zip(*description["model"]["vocab"][:32000], strict=True)
    keys = {
        "model": "t5",
        "tokens": [*tokens, *(f"[PAD{token}]" for token in range(32000, 32128))],
        "scores": [*scores, *[-1000.0] * 128],
        "token_type": [3, 3, 2] + [1] * 31997 + [5] * 128,
        "remove_extra_whitespaces": True,
    }
    return write_gguf(path, keys, "t5")


def test_flan_t5_makes_no_token_of_whitespace(flan):
    folder, reference = flan
    original = sentencepiece.SentencePieceProcessor(str(folder / "spiece.model"))
    assert Baton(folder).encode(SPACED) == original.encode(SPACED)
    texts = TEXTS + random_texts(12, 1000, ["</s>", "<extra_id_0>", " ▁", "ＡＢ\u0301"])
    assert_same_ids(Baton(folder), reference, texts, add_special=True)


@pytest.mark.parametrize(
    "config, model_type, joins",
    [
        ({"tokenizer_class": "XLMRobertaTokenizerFast"}, "bert", True),
        ({}, "camembert", True),
        ({"tokenizer_class": "PreTrainedTokenizerFast"}, "t5", False),
    ],
)
def test_the_class_decides_about_whitespace(tmp_path, config, model_type, joins):
    description = json.loads(trained_encoder("squeezed").to_str()) | {"normalizer": None}
    (write_folder(tmp_path, description, config) / "config.json").write_text(
        json.dumps({"model_type": model_type})
    )
    bare, spaced = Baton(tmp_path).encode(["the train", "the train "])
    assert (bare == spaced) == joins


def test_t5_in_gguf_has_its_sentinels(tmp_path, flan):
    folder, reference = flan
    texts = [f"The{a}<extra_id_{n}>{b}sat" for a in GAPS[:5] for b in GAPS[:5] for n in (0, 7, 99)]
    assert_same_ids(
        Baton(flan_as_gguf(tmp_path / "m.gguf", folder)), reference, texts, add_special=True
    )


def test_words_stay_apart_after_a_token_that_stands_for_text(flan):
    folder, reference = flan
    ids = reference.encode("a { b<extra_id_0> c", add_special_tokens=False).ids
    assert Baton(folder).decode([ids]) == [
        reference.decode(ids, skip_special_tokens=False).encode()
    ]

"""WordPiece, Unigram and pairs of texts, against `tokenizers`."""

import base64
import json
import random

import pytest
from tokenizers import Tokenizer

from support.skips import download
from support.text.damaged_tokenizers import changed, is_refused, paths_in
from support.text.encoder_tokenizers import SPECIAL, styles, trained, wordpiece_keys
from support.text.tokenizer_checks import assert_same_ids, from_json
from support.text.tokenizing import (
    SAMPLES,
    Baton,
    random_texts,
    write_folder,
    write_gguf,
)

EXTRAS = [*SPECIAL, "[SEP]", "##", "x" * 101, "ＡＢ\u0301", "\r\n", "İ", "ΟΔΟΣ", " ▁"]
TEXTS = SAMPLES + random_texts(11, 400, EXTRAS)


def published(repository):
    path = download(repository, ["tokenizer.json"]) / "tokenizer.json"
    reference = Tokenizer.from_file(str(path))
    reference.no_padding()
    reference.no_truncation()
    return path.parent, reference


@pytest.mark.parametrize("style", styles())
def test_tokenizer_json(tmp_path, style):
    assert_same_ids(from_json(tmp_path, trained(style)), trained(style), TEXTS, add_special=True)


@pytest.mark.parametrize(
    "repository",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ],
)
def test_published_tokenizer(repository):
    folder, reference = published(repository)
    texts = TEXTS + random_texts(12, 2000, EXTRAS)
    assert_same_ids(Baton(folder), reference, texts, add_special=True)


@pytest.mark.parametrize("style", ["uncased", "cased"])
def test_wordpiece_in_gguf(tmp_path, style):
    reference = trained(style)
    keys = wordpiece_keys(reference) | {"normalizer.lowercase": style == "uncased"}
    baton = Baton(write_gguf(tmp_path / "model.gguf", keys))
    texts = [text for text in TEXTS if "▁" not in text]  # The format cannot tell it from its mark.
    assert_same_ids(baton, reference, texts, add_special=True)
    assert baton.decode(baton.encode(["the train leaves"])) == [b"the train leaves"]


@pytest.mark.parametrize("style", styles())
def test_pairs_and_truncation(tmp_path, style):
    rng = random.Random(13)
    reference = Tokenizer.from_str(trained(style).to_str())
    baton = from_json(tmp_path, reference)
    cases = [(*rng.sample(TEXTS, rng.choice([1, 2, 2])), rng.randint(6, 60)) for _ in range(300)]
    requests = []
    for *texts, limit in cases:
        ids = [reference.encode(text, add_special_tokens=False).ids for text in texts]
        requests.append(dict(zip(["frame", "second"], ids, strict=False), limit=limit))
    for (*texts, limit), reply in zip(cases, baton.ask(requests), strict=True):
        reference.enable_truncation(limit)
        expected = reference.encode(*texts)
        assert reply["ids"] == expected.ids
        start = reply["second_start"]
        assert [int(0 < start <= at) for at in range(len(expected))] == expected.type_ids


@pytest.mark.parametrize("style", ["uncased", "by_word"])
def test_any_value_anywhere(tmp_path, style):
    rng = random.Random(14)
    description = json.loads(trained(style).to_str())
    vocab = description["model"]["vocab"]
    is_list = isinstance(vocab, list)
    description["model"]["vocab"] = vocab[:5] if is_list else dict(list(vocab.items())[:5])
    values = [None, True, -1, 20, 0.5, "", "\0", "a", [], [None, 1], {}]
    outcomes = {
        is_refused(write_folder(tmp_path, changed(description, path, value)))
        for path in paths_in(description)
        for value in rng.sample(values, 2)
    }
    assert outcomes == {True, False}


def test_damaged_character_map(tmp_path):
    rng = random.Random(15)
    description = json.loads(trained("by_word").to_str())
    outcomes = set()
    for _ in range(40):
        # The labels are letters of the text, so that some walks go on.
        units = [rng.getrandbits(13) << 8 | rng.choice(b"ab <s>c") for _ in range(256)]
        blob = b"".join(n.to_bytes(4, "little") for n in [rng.choice([1024, 1024, 9999]), *units])
        text = base64.b64encode(blob + rng.randbytes(50)).decode()
        description["normalizer"] = {"type": "Precompiled", "precompiled_charsmap": text}
        outcomes.add(is_refused(write_folder(tmp_path, description)))
    assert outcomes == {True, False}

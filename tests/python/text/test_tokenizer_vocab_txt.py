"""A WordPiece tokenizer that comes only as vocab.txt, against its published tokenizer.json."""

import json
import shutil

import pytest
from tokenizers import Tokenizer

from support.models import real_encoders as real
from support.skips import download
from support.text.tokenizer_checks import assert_same_ids
from support.text.tokenizing import SAMPLES, Baton, Refusal, random_texts

TEXTS = SAMPLES + random_texts(12, 100, ["[SEP]", "[MASK]", "</s>", "##", "İ"])
LINES = "[PAD]\n[UNK]\n[CLS]\n[SEP]\nsea\n\nSea\n##s\nsea"
SAVED = {
    "unix": str.encode,
    "windows": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize(
    ("name", "saved"), [(real.DISTILBERT, "windows"), (real.MPNET, "unix"), (real.MPNET, "utf-16")]
)
def test_published_vocabularies(tmp_path, name, saved):
    published = download(name, ["*.json", "vocab.txt"])
    for path in published.glob("*.json"):
        if path.name != "tokenizer.json":
            shutil.copy(path, tmp_path)
    lines = (published / "vocab.txt").read_text(encoding="utf-8")
    (tmp_path / "vocab.txt").write_bytes(SAVED[saved](lines))
    reference = Tokenizer.from_file(str(published / "tokenizer.json"))
    reference.no_padding()
    reference.no_truncation()
    assert_same_ids(Baton(tmp_path), reference, TEXTS, add_special=True)


def test_the_files_beside_it(tmp_path):
    """An empty line takes an id, and of two that are alike the later counts."""
    (tmp_path / "vocab.txt").write_text(LINES)
    assert Baton(tmp_path).encode(["Seas kelp"], add_special=True) == [[2, 8, 7, 1, 3]]
    settings = {"do_lower_case": False, "unk_token": {"content": "[PAD]"}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "added_tokens.json").write_text('{"kelp": 9}')
    assert Baton(tmp_path).encode(["Seas kelp x"]) == [[6, 7, 9, 0]]


@pytest.mark.parametrize(
    ("lines", "settings", "cause"),
    [
        ("", {}, "vocab.txt: has no line"),
        (LINES.replace("[SEP]", "sep"), {}, "which is the sep_token"),
        (LINES + "\0", {}, "vocab.txt"),
        (LINES, {"tokenizer_class": "BertJapaneseTokenizer"}, "of a BertJapaneseTokenizer"),
    ],
)
def test_refusals(tmp_path, lines, settings, cause):
    (tmp_path / "vocab.txt").write_text(lines)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    with pytest.raises(Refusal, match=cause):
        Baton(tmp_path).encode(["sea"])

"""The JSON reader, against Python's."""

import json
import random
import re
import subprocess

import pytest

from support.paths import BUILD
from support.serving import strict_json

DRIVER = BUILD / "tests" / "json_echo"


def parse_all(documents):
    given = b"".join(b"%d\n%s" % (len(document), document) for document in documents)
    output = subprocess.run([DRIVER], input=given, capture_output=True, check=True).stdout
    return output.split(b"\0")[:-1]


def parse(document):
    return parse_all([document])[0].decode(errors="replace")


def read_file(path):
    return subprocess.run([DRIVER, path], capture_output=True, check=True).stdout[:-1]


def mended(value):
    if isinstance(value, str):
        return re.sub("[\ud800-\udfff]", "\ufffd", value)
    if isinstance(value, dict):
        return {mended(key): mended(item) for key, item in value.items()}
    return [mended(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize(
    "document",
    [
        *rb"""NaN Infinity -Infinity True nul 01 1. .5 +1 - 1e 0x10 [1,] {"a":1,} {a:1} 'a' [1]x
        {}{} /**/1 "\x41" "\u12" "\u+123" "a {"a"} {"a":} [ ] {"\u0000":1}""".split(),
        *[b"", b" ", b"1\0", b'"\n"', b'"\0"', b'"\xff"', b'"\xc0\x80"', b'"\xed\xa0\x80"'],
    ],
)
def test_what_is_not_json_is_refused(document):
    assert parse(document).startswith("error ")


def test_an_error_gives_the_byte_and_the_outermost_key():
    assert parse(b'{"a":1,"top_p":{"b":NaN}}') == (
        "error top_p|invalid JSON at byte 20: expected a value (in 'top_p')"
    )


def test_integers_are_never_clamped():
    numbers = [-(2**63) - 1, -(2**63), 2**63 - 1, 2**63, 2**64 - 1, 2**64, 10**30]
    assert json.loads(parse(json.dumps(numbers).encode())) == numbers


def test_strings_keep_nul_and_mend_half_pairs():
    text = rb'["a\u0000b", "\ud83c", "\udf0a\ud83c\udf0a", "\ud83c\u0041", "\ud83c\ud83c\udf0a"]'
    expected = ["a\0b", "\ufffd", "\ufffd🌊", "\ufffdA", "\ufffd🌊"]
    assert json.loads(parse(b"\xef\xbb\xbf" + text)) == expected


def test_depth_and_size_are_bounded():
    assert parse(b"[" * 256 + b"]" * 256) == "[" * 256 + "]" * 256
    assert "nests more than 256" in parse(b"[" * 100_000)
    assert "too many values" in parse(b"[" + b"{}," * 400_000 + b"{}]")


def test_a_model_file_may_hold_what_python_writes(tmp_path):
    path = tmp_path / "config.json"
    value = {"limits": [float("inf"), float("-inf"), float("nan")], "length": int(1e30)}
    path.write_text(json.dumps(value | {"a\0": 1, "a": 2}))
    assert read_file(path) == (
        b'{"limits":[Infinity,-Infinity,NaN],"length":%d,"a\xc0\x80":1,"a":2}' % int(1e30)
    )
    path.write_text("{} x")
    assert f"{path}: invalid JSON at byte 3" in read_file(path).decode()


def test_damaged_documents_get_the_verdict_and_value_that_python_gives():
    generator = random.Random(1)
    start = rb'{"a":[1,-2.5e-3,0,true,false,null,{}],"\u00e9\n":"\ud83c\udf0a\\ \/","c":[[]]} '
    pieces = [bytes([byte]) for byte in b'{}[]",:\\u0123456789dDeE+-. \t\n\xff'] + ["é".encode()]
    documents = []
    for _ in range(20_000):
        document = start
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(document))
            added = generator.choice(pieces) * generator.randint(0, 1)
            document = document[:at] + added + document[at + generator.randint(0, 2) :]
        documents.append(document)
    accepted = 0
    for document, result in zip(documents, parse_all(documents), strict=True):
        try:
            expected = mended(strict_json(document))
        except ValueError:
            assert result.startswith(b"error "), document
        else:
            assert repr(json.loads(result)) == repr(expected), document
            accepted += 1
    assert 2_000 < accepted < 18_000

"""JSON Schema's formats, against two validators: `jsonschema`, and `jsonschema_rs`, which is the
stricter on durations, host names and addresses."""

import base64
import itertools
import json
import random
import uuid

import jsonschema
import jsonschema_rs
import pytest

from support.text.constraining import GBNF, SCHEMA, Checker, write_model


@pytest.fixture(scope="module")
def checker(tmp_path_factory):
    with Checker(write_model(tmp_path_factory.mktemp("formats") / "model")) as running:
        yield running


def string(name, **more):
    return {"type": "string", "format": name} | more


def judge(name):
    strict = jsonschema_rs.Draft202012Validator(
        string(name), validate_formats=True, ignore_unknown_formats=False
    )
    checkers = jsonschema.Draft202012Validator.FORMAT_CHECKER
    assert name in checkers.checkers
    return lambda text: strict.is_valid(text) and checkers.conforms(text, name)


def allowed(checker, schema, texts):
    texts = list(texts)
    matches = checker.matches(SCHEMA, schema, [json.dumps(t, ensure_ascii=False) for t in texts])
    return list(itertools.compress(texts, matches))


def generated(checker, schema, count, tokens=600):
    texts = [json.loads(text) for text in checker.walks(SCHEMA, schema, count, tokens)]
    assert len(texts) == count
    return texts


# The parts on which each format's rules turn. Near misses are made by joining them at random.
HOST = ["a", "Z", "0", "-", "--", ".", "xn--", "XN--", "_", "a" * 30, "a" * 62]
URI = [*"a:/?#@[]%1 ^.", "//", "http:", "%4f", "[::1]", ":80"]
PARTS = {
    "hostname": HOST,
    "idn-hostname": HOST,
    "email": [*HOST, "@", "a@", "a@", ".org", ".org", "+"],
    "idn-email": [*HOST, "@", "a@", "a@", ".org", ".org", "+"],
    "ipv4": ["1.2.", "0.", "255.", "256.", "01.", "9", "25", "249", "."],
    "ipv6": [":", "::", "1", "fF", "abcd:", "1:2:3:", "1.2.3.4", "ffff:", "%1"],
    "uri": URI,
    "iri": URI,
    "uri-reference": URI,
    "iri-reference": URI,
    "uri-template": [*"{}a,*+.%/='", "{a", "a}", ":0", ":10", "%4f"],
    "json-pointer": [*"/~012a#"],
    "relative-json-pointer": [*"/~012a#-"],
    "regex": [*"()[]{}*+?|^$\\a-,1.", "(?:", "{1}", "a-z", "\\d"],
}


@pytest.mark.parametrize("name", [*PARTS, "date", "time", "date-time", "duration", "uuid"])
def test_what_is_generated_has_the_format(checker, name):
    count = 12 if name.startswith("iri") else 150  # That checker is slow.
    texts = generated(checker, string(name, maxLength=60), count)
    assert [*itertools.filterfalse(judge(name), texts)] == []


@pytest.mark.parametrize("name", PARTS)
def test_no_near_miss_is_allowed(checker, name):
    chance = random.Random(name)
    texts = {"".join(chance.choices(PARTS[name], k=chance.randint(0, 7))) for _ in range(6000)}
    taken = allowed(checker, string(name), sorted(texts))
    assert 10 < len(taken) < len(texts)
    assert [*itertools.filterfalse(judge(name), taken[:25] if "iri" in name else taken)] == []


def subsets(units):
    choices = itertools.product(*[("", f"1{unit}") for unit in units])
    return ["".join(choice) for choice in choices]


def dotted(*lengths):
    return ".".join("a" * length for length in lengths)


CLOCKS = itertools.product(
    ["00", "23", "24", "1"], [":59:59", ":60:00", ":00:61", ":00"], ["", ".", ".5"]
)
ZONES = ["", "Z", "+23:59", "-24:00", "+00:60", "+01", "+0100"]
YEARS = ["0001", "0400", "1900", "2000", "2023", "2024", "2100", "9999", "999"]
EDGES = {
    "duration": [
        f"P{date}{mark}{time}"
        for date, mark, time in itertools.product(subsets("YMWD"), ["", "T"], subsets("HMS"))
    ],
    "date": [
        f"{y}-{m:02}-{d:02}" for y in YEARS for m in range(14) for d in (0, 1, *range(28, 33))
    ],
    "time": ["".join(clock) + zone for clock in CLOCKS for zone in ZONES],
    "hostname": [
        *(dotted(n) for n in (1, 63, 64)),
        *(dotted(63, 63, 63, n) for n in (61, 62)),
        *("a--b.org", "abc--d.org", "1.org", "1a", "xn--a.org", "a.XN--aa--b", "a.", "a-.org"),
    ],
    "email": [f"{dotted(n)}@a.org" for n in (64, 65)] + ["a@b.c.d.e.f.org", "a@xn--a.org"],
}


@pytest.mark.parametrize("name", EDGES)
def test_the_edges_are_the_validators(checker, name):
    taken = allowed(checker, string(name), EDGES[name])
    assert taken == [*filter(judge(name), EDGES[name])] and 0 < len(taken) < len(EDGES[name])


def test_limits_that_the_validators_do_not_check(checker):
    """RFC 5321 leaves 254 characters for an address, and by RFC 1123 a name is no number."""
    addresses = [f"{dotted(64)}@{dotted(63, 63, n)}.org" for n in (57, 58)]
    assert [len(text) for text in allowed(checker, string("email"), addresses)] == [254]
    assert allowed(checker, string("hostname"), ["1.2.3.4", "1.2.3.a4"]) == ["1.2.3.a4"]


@pytest.mark.parametrize("name", ["hostname", "email"])
def test_the_longest_names_are_generated(checker, name):
    texts = generated(checker, string(name, minLength=250), 5)
    assert all(map(judge(name), texts)) and max(map(len, texts)) <= 254


@pytest.mark.parametrize(
    "more", [{"format": "byte"}, {"format": "base64"}, {"contentEncoding": "base64"}]
)
def test_base64_is_as_an_encoder_writes_it(checker, more):
    texts = generated(checker, {"type": "string", "maxLength": 8} | more, 200)
    assert [base64.b64encode(base64.b64decode(text)).decode() for text in texts] == texts
    assert {text.count("=") for text in texts} == {0, 1, 2}


@pytest.mark.parametrize("version", [1, 3, 4, 5, 6, 7, 8])
def test_a_uuid_has_its_version(checker, version):
    texts = generated(checker, string(f"uuid{version}"), 20)
    assert {uuid.UUID(text).version for text in texts} == {version}


@pytest.mark.parametrize(
    ("name", "pattern", "example"),
    [
        ("date", r"^\d\d/\d\d/\d{4}$", "31/12/1999"),
        ("uri", "^/", "/a b"),
        ("uuid", "^[0-9a-f]{32}$", "0" * 32),
        ("duration", r"^\d+s$", "30s"),
    ],
)
def test_a_format_that_contradicts_its_pattern_is_a_label(checker, name, pattern, example):
    assert allowed(checker, string(name, pattern=pattern), [example, "x"]) == [example]


@pytest.mark.parametrize(
    ("name", "pattern", "example"),
    [
        ("hostname", "^xn--", "xn--bcher-kva.example"),
        ("email", '^"', '"a b"@example.org'),
        ("time", ":60Z$", "23:59:60Z"),
        ("iri", "é", "http://example.org/é"),
    ],
)
def test_a_format_is_not_dropped_for_a_pattern_that_it_could_meet(checker, name, pattern, example):
    schema = string(name, pattern=pattern)
    assert jsonschema_rs.Draft202012Validator(schema, validate_formats=True).is_valid(example)
    assert '"format", "pattern" at #' in checker.ask(SCHEMA, schema).get("error", "")
    lenient = f'root ::= @json({json.dumps(schema)}, {{"lenient": true}})'
    texts = [json.dumps(example, ensure_ascii=False), '"x"']
    assert checker.matches(GBNF, lenient, texts) == [True, False]

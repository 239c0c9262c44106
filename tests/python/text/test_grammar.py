"""Regular expressions against Python's `re`, and GBNF."""

import itertools
import json
import os
import random
import re
from pathlib import Path

import pytest

from support.models.tiny_models import TOKENS
from support.text.constraining import GBNF, REGEX, SCHEMA, Checker, write_model


@pytest.fixture(scope="module")
def checker(tmp_path_factory):
    with Checker(write_model(tmp_path_factory.mktemp("grammar") / "model")) as running:
        yield running


ATOMS = [
    "a",
    "b",
    "1",
    " ",
    ".",
    r"\d",
    r"\w",
    r"\s",
    r"\S",
    r"\W",
    "[ab]",
    "[^a]",
    "[1-a]",
    r"\x61",
]
REPEATS = ["", "", "", "*", "+", "?", "{2}", "{1,2}", "{,2}", "{2,}", "*?"]
TEXTS = ["".join(text) for n in range(4) for text in itertools.product("ab1 ", repeat=n)]


def random_regex(chance, depth, asserts=True):
    def part():
        kind = chance.random()
        if kind < 0.1 and asserts:
            return chance.choice("^$")
        if kind < 0.2 and asserts and depth:
            return f"(?{chance.choice('=!')}{random_regex(chance, depth - 1)})"
        if kind < 0.45 and depth:
            repeat = chance.choice(REPEATS)
            inner = random_regex(chance, depth - 1, asserts and repeat in ["", "?", "{2}", "{1,2}"])
            return f"({chance.choice(['', '?:', '?i:'])}{inner}){repeat}"
        return chance.choice(ATOMS) + chance.choice(REPEATS)

    branches = range(chance.choice([1, 1, 2, 3]))
    return "|".join("".join(part() for _ in range(chance.randint(0, 3))) for _ in branches)


def test_seeded_regular_expressions(checker):
    matched = 0
    for seed in range(200):
        pattern = random_regex(random.Random(seed), 2)
        expected = [bool(re.fullmatch(pattern, text)) for text in TEXTS]
        reply = checker.ask(REGEX, pattern, texts=TEXTS)
        if "error" in reply:
            assert "matches no text" in reply["error"] and not any(expected), pattern
            continue
        assert reply["matches"] == expected, pattern
        matched += sum(expected)
        for text in checker.walks(REGEX, pattern, count=4, tokens=3, seed=seed, audit=seed < 40):
            assert len(text) > 5 or re.fullmatch(pattern, text), (pattern, text)
        schema = {"type": ["string", "null"], "pattern": pattern, "maxLength": 3}
        found = [bool(re.search(pattern, text)) for text in TEXTS]
        assert checker.matches(SCHEMA, schema, map(json.dumps, TEXTS)) == found, pattern
    assert matched > 1500


def test_word_boundaries_and_anchors_in_repeats(checker):
    texts = ["".join(text) for n in range(1, 5) for text in itertools.product("an \n", repeat=n)]
    texts = [text for text in texts if not text.endswith("\n")]  # Python's $ may stand before it.
    bounded = [r"\b", r"\B", "a", "n*", r"\W", ".?", r"(?!\b)", r"(a|\b){2}", "^", "$"]
    repeated = ["(a|^n)*", "(a+( |$))+", "(^|a|n$){2,}", "(^ |n|$){0,99}", "a", "^", "$"]
    matched = 0
    for seed in range(120):
        chance = random.Random(seed)
        pattern = "".join(chance.choices(bounded if seed % 3 else repeated, k=3))
        pattern += r"((?!\bn).)*$" if seed % 10 == 1 else ""
        found = [bool(re.search(pattern, text)) for text in texts]
        schema = {"type": ["string", "null"], "pattern": pattern}
        assert checker.matches(SCHEMA, schema, map(json.dumps, texts)) == found, pattern
        matched += 0 < sum(found) < len(texts)
    assert matched > 60


def test_a_boundary_that_dialects_dispute_neither_holds_nor_fails(checker):
    for schema in {"pattern": r"a\b"}, {"not": {"pattern": r"a\b"}}:
        assert checker.matches(SCHEMA, schema, ['"aé"']) == [False]


def test_a_guarded_character_repeats_without_limit(checker):
    texts = ["".join(text) for n in range(5) for text in itertools.product("ab1 ", repeat=n)]
    matched = 0
    for seed in range(100):
        chance = random.Random(seed)
        guard = f"(?{chance.choice('=!!')}{random_regex(chance, 0)})"
        step = "".join(chance.sample([guard, chance.choice(ATOMS)], 2))
        start, repeat = chance.choice(["", "^", "^a?", "b"]), chance.choice(["*", "+", "{2,}"])
        pattern = f"{start}(?:{step}){repeat}$"
        found = [bool(re.search(pattern, text)) for text in texts]
        schema = {"type": ["string", "null"], "pattern": pattern}
        assert checker.matches(SCHEMA, schema, map(json.dumps, texts)) == found, pattern
        matched += 0 < sum(found) < len(texts)
    assert matched > 40


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"[é-潮]{2}\U0001F30A", ["é潮🌊"], ["e潮🌊"]),
        (r"\ud83c\udf0a\u{6f6e}", ["🌊潮"], []),
        (r"\p{Lu}\P{L}", ["Ø1"], ["ø1", "Øa"]),
        (r"(?i)tromsø[a-c]", ["TROMSØB"], ["TROMSØD"]),
        (r"(?s).(?P<x>a)(?<y>b)", ["\nab"], []),
        (r"[]a-][\w-.]a{,x}", ["]-a{,x}", "-.a{,x}"], []),
        (r"a{1, 2}b{1, }", ["a{1, 2}b{1, }"], ["ab", "aabb"]),
        (r"[^[:]+", ["a]"], ["[", ":"]),
        (r"((?!\.\.).)*$", ["", "é." * 200], ["é." * 200 + "."]),
        (r"\W[^\d]", ["€é"], ["éé", "€٣"]),
    ],
)
def test_regex_syntax(checker, pattern, good, bad):
    assert checker.matches(REGEX, pattern, good + bad) == [True] * len(good) + [False] * len(bad)


ARITHMETIC = r"""
# Comments, forward references, and rules over several lines.
root ::= sum ("=" sum)?
sum  ::= term (
    [-+] term   # inside a group
)*
term ::= [0-9]{1,3} | "(" sum ")" |
    "\x70\u0069"
  | "é" blank
blank ::= | " "
"""
THINKING = """root ::= "<think>" @budget(%d, think) @token("</think>") @json({"const": 1})
think ::= @without("</think>")"""


@pytest.mark.parametrize(
    ("grammar", "good", "bad"),
    [
        (ARITHMETIC, ["1+(22-pi)=é ", "((é))"], ["", "1234", "(1", "1=2=3"]),
        ('root ::= "a" root "b" | ""', ["", "aaabbb"], ["aab", "abab"]),
        ('root ::= "a"{1, 2}', ["a", "aa"], ["aaa"]),
        ('root ::= ("a"* | b)* "c"\nb ::= "b"?', ["c", "abbac"], ["ab"]),
        ('root ::= "a" loop | "b"\nloop ::= "a" loop', ["b"], ["a"]),
        (r'root ::= [^\]"\n] . [\-a]{2,}', ["x🌊-a-"], ["]xaa", "xxa"]),
        ("root ::= <think> !</think>* </think> .*", ["<think>é</think>a"], ["<think>a"]),
        ("root ::= <think> .*", ["<think>a"], ["<think><think>", "<think><|im_start|>"]),
        (f"root ::= <[97,99-100]>+ <[{TOKENS.index('<|im_end|>')}]>", ["d<|im_end|>"], ["b", "d"]),
        ('root ::= @text("<|im_start|>a<think>")', ["<|im_start|>a<think>"], []),
        ('root ::= @without("ab", "<think>")', ["", "ba<think"], ["cab", "x<think>"]),
        ('root ::= @until("aa") "!"', ["abaa!"], ["aaa!", "aabaa!"]),
        ('root ::= @until("<|im_start|>") "!"', ["a<|im_start|>!"], ["a!"]),
        ('root ::= @gbnf("root ::= x\\nx ::= [a]") x @regex("c+")\nx ::= "b"', ["abcc"], ["aac"]),
        (THINKING % 3, ["<think>xyz</think>1", "<think></think>1"], ["<think>wxyz</think>1"]),
        (THINKING % 0, ["<think></think>1"], ["<think>x</think>1"]),
    ],
)
def test_gbnf(checker, grammar, good, bad):
    assert checker.matches(GBNF, grammar, good + bad) == [True] * len(good) + [False] * len(bad)
    checker.walks(GBNF, grammar, count=3, tokens=20, audit=True)


def test_a_budget_closes_the_thinking_and_the_answer_is_constrained(checker):
    outputs = checker.generate(GBNF, THINKING % 12, count=32, tokens=40)
    assert len(outputs) == 32
    assert all(re.fullmatch(r"<think>.*</think>1", text, re.DOTALL) for text in outputs)
    assert sum(len(text) > 28 for text in outputs) > 16


@pytest.mark.parametrize(
    ("kind", "source", "message"),
    [
        (GBNF, 'a ::= "a"', 'the rule "root" is not defined'),
        (GBNF, 'root ::= "a"\nx ::= y', 'line 2, column 7: the rule "y" is not defined'),
        (GBNF, 'root ::= x? root "a" | "b"\nx ::= "x"', '"root" is left-recursive'),
        (GBNF, 'root ::= "a" root', "matches no text"),
        (GBNF, 'root ::= "a"\nroot ::= "b"', "defined twice"),
        (GBNF, 'root ::= ("a"', "expected )"),
        (GBNF, 'root ::= "a', "ends inside"),
        (GBNF, 'root ::= "a"{3,2}', "n at most m"),
        (GBNF, "root ::= <nothing>", "no such token"),
        (GBNF, "root ::= <[99999]>", "id of a token"),
        (GBNF, "root ::= @text(1)", "expected a string"),
        (GBNF, "root ::= " + "(" * 5000, "too deeply"),
        (REGEX, "(" * 5000, "too deeply"),
        (REGEX, "a**", "nothing to repeat"),
        (REGEX, "(?<=a)b", "lookbehind"),
        (REGEX, r"(\ba)*", "long repeat"),
        (REGEX, "[[:alpha:]]", "POSIX"),
        (REGEX, "((?!ab).)*c", "long repeat"),
        (REGEX, "((?!ab)..)*$", "long repeat"),
        (REGEX, "a)", "without a ("),
        (REGEX, "(?!a)a", "matches no text"),
        (SCHEMA, '{"type": ', "grammar: "),
        (9, "", "kind is unknown"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(checker, kind, source, message):
    reply = checker.ask(kind, source)
    assert message in reply["error"] and (reply["field"], reply["status"]) == ("grammar", 1)


def test_text_that_needs_a_named_token_fails_its_request(checker):
    plan = {"count": 1, "tokens": 4, "seed": 0, "favoured": []}
    reply = checker.ask(GBNF, 'root ::= <[122]> "z"', generate=plan)
    assert "allows only tokens that" in reply["error"] and reply["field"] == "grammar"


def test_a_grammar_that_costs_too_much_fails_alone(checker):
    grammar = 'root ::= "a" root root "a" | "a" root "b" root | "a" root | ""'
    assert "simplify it" in checker.ask(GBNF, grammar, texts=["a" * 3000])["error"]
    assert checker.matches(GBNF, grammar, ["aaab"]) == [True]


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm"])
def test_published_vocabularies(name):
    """SentencePiece has byte tokens that repeat others, and drops a first token's space."""
    if not os.environ.get("BATON_CORPUS"):
        pytest.skip("BATON_CORPUS is not set")
    with Checker(Path(os.environ["BATON_CORPUS"]) / f"vocab/ggml-vocab-{name}.gguf") as checker:
        schema = {"properties": {"a": {"type": "string", "maxLength": 20}}, "required": ["a"]}
        for text in checker.walks(SCHEMA, schema, count=2, audit=True):
            assert len(json.loads(text)["a"]) <= 20
        words = checker.walks(REGEX, "[a-z]{8}", count=30) + checker.walks(
            REGEX, "[a-z]{8}", count=1, audit=True
        )
        assert len(words) == 31 and all(re.fullmatch("[a-z]{8}", word) for word in words)

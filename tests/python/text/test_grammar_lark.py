"""Lark grammars, against the `lark` package."""

import itertools
import json
import random
import re

import lark
import pytest

from support.models.tiny_models import IM_END
from support.serving import CHAT, user
from support.text.constraining import GBNF, LARK, Checker, write_model
from support.text.lark_grammars import EXAMPLES, SUMS, judge


@pytest.fixture(scope="module")
def checker(tmp_path_factory):
    with Checker(write_model(tmp_path_factory.mktemp("lark") / "model")) as running:
        yield running


def embedded(grammar, after="", **options):
    return f"root ::= @lark({json.dumps(grammar)}, {json.dumps(options)}) {after}"


def brief(grammar):
    """Its free texts are short, so that random tokens come to an end."""
    return grammar.replace("(.+)", "(.{1,4})").replace("[^<>]+", "[^<>]{1,2}")


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_grammars_of_tools(checker, name):
    grammar, good, bad = EXAMPLES[name]
    parses, expected = judge(grammar), [True] * len(good) + [False] * len(bad)
    assert checker.matches(LARK, grammar, good + bad) == [*map(parses, good + bad)] == expected
    texts = sorted({*checker.walks(LARK, brief(grammar), count=40, tokens=300)}, key=len)[:5]
    assert len(texts) >= 3 and [*itertools.filterfalse(parses, texts)] == []
    checker.walks(LARK, grammar, count=2, tokens=40, audit=True)


def random_grammar(chance, ignores):
    """Rules that often start with each other, and are often empty."""

    def body(names, depth):
        return " | ".join(sequence(names, depth) for _ in range(chance.randint(1, 3 - depth)))

    def sequence(names, depth):
        return " ".join(item(names, depth) for _ in range(chance.choice([0, 1, 1, 2, 2, 2, 3])))

    def item(names, depth):
        if depth == 0 and chance.random() < 0.15:
            return chance.choice(["({})", "[{}]", "({})+"]).format(body(names, 1))
        return chance.choice(names) + chance.choice([*[""] * 9, "?", "*", "+", "~2", "~1..2"])

    rules = ["start", "x", "y"]
    names = [*rules, '"a"', '"b"', '"c"', "T"]
    terminal = chance.choice(["/a+/", '"a".."b"', "/[bc]a?/", '"c" "b"*'])
    lines = [f"{rule}: {body(names, 0)}" for rule in rules]
    return "\n".join([*lines, f"T: {terminal}", '%ignore " "' if ignores else ""])


def spelt(alphabet, longest):
    lengths = range(longest + 1)
    return ["".join(text) for n in lengths for text in itertools.product(alphabet, repeat=n)]


@pytest.mark.parametrize("ignores", [False, True])
def test_seeded_grammars(checker, ignores):
    chance = random.Random(ignores)
    texts = [text for text in spelt("abc " if ignores else "abc", 3) if text == text.strip()]
    compared = matched = generated = recursive = 0
    for seed in range(60):
        grammar = random_grammar(chance, ignores)
        try:
            parses = judge(grammar)
        except lark.GrammarError:  # It refuses alternatives that come out the same.
            continue
        reply = checker.ask(
            LARK, grammar, texts=texts, walk={"count": 4, "tokens": 3, "seed": seed}
        )
        if "too ambiguous" in reply.get("error", ""):
            continue
        expected = [*map(parses, texts)]
        if "error" in reply:
            assert "matches no text" in reply["error"] and not any(expected), grammar
            continue
        assert reply["matches"] == expected, grammar
        outputs = [bytes(walk["bytes"]).decode() for walk in reply["walks"] if walk["complete"]]
        outputs = [text for text in outputs if len(text) < 8]
        assert all(map(parses, outputs)), grammar
        compared, matched, generated = (
            compared + 1,
            matched + sum(expected),
            generated + len(outputs),
        )
        recursive += bool(re.search(r"(?m)^(\w+):(.*\|)? \1\b", grammar))
    print(f"{compared} grammars, {recursive} recursive, {matched} matches, {generated} generated")
    assert compared > 45 and recursive > 20 and matched > 250 and generated > 80


def test_an_ambiguous_grammar_is_followed_through_a_long_text(checker):
    grammar = 'start: e\ne: e "+" e | e "*" e | "-" e | "(" e ")" | /[0-9]+/'
    text = "+".join(["-(1*(2+3))*45"] * 200)
    assert checker.matches(LARK, grammar, [text, text + ")"]) == [True, False]


COMMON = "DIGIT HEXDIGIT INT SIGNED_INT DECIMAL _EXP FLOAT SIGNED_FLOAT NUMBER SIGNED_NUMBER"
COMMON += " ESCAPED_STRING LCASE_LETTER UCASE_LETTER LETTER WORD CNAME WS_INLINE WS CR LF NEWLINE"
COMMON += " SH_COMMENT CPP_COMMENT C_COMMENT SQL_COMMENT"


def test_the_common_terminals_are_larks(checker):
    chance = random.Random(0)
    parts = [*'1.eE+-"\\aG_ \t\f\r\n#/*é', "--", "//", "/*", "*/", '""', "1"]
    texts = [*parts, *("".join(chance.choices(parts, k=chance.randint(2, 4))) for _ in range(3000))]
    for name in COMMON.split():
        grammar = f"start: {name}\n%import common.{name}"
        (terminal,) = lark.Lark(grammar).terminals
        pattern = re.compile(terminal.pattern.to_regexp())
        some = texts + checker.walks(LARK, grammar, count=20, tokens=30)
        expected = [bool(found := pattern.match(text)) and found[0] == text for text in some]
        assert any(expected) and checker.matches(LARK, grammar, some) == expected, name


# llguidance's additions, and flags.
@pytest.mark.parametrize(
    ("grammar", "good", "bad"),
    [
        ('start: "a"{2} "b"{,1} "c"{ 1, }', ["aac", "aabccc"], ["ac", "aabbc", "aa"]),
        ('start: my-rule\r\nmy-rule: "+" /(.*)/\r\n', ["+", "+a\r\u2028"], ["+\n"]),
        ("\ufeffstart: /a b # c\n [ck]+/xi", ["aBC", "abK"], ["a bc"]),
        (r"start: /[\s\S]+/", ["\u3000\x1c\n\ufeff"], [""]),
        (r"start: /\w+\/\d/", ["é潮_1/2"], ["-/2", "a/b"]),
        ("start: T\nT: /[a-c]+/ & ~/.*cc.*/", ["abc", "cac"], ["acc", "d", ""]),
        ('start: head "!"\nhead[lazy, capture]: /.*/ "<"', ["a<!"], ["a<<!"]),
        ('start: body "!"\nbody[suffix="end"]: /[a-z]*/', ["enend!"], ["endend!", "a!"]),
        ('start: "n=" %json {"type": "integer",\n"maximum": 3} ")"', ["n=3)"], ["n=4)"]),
        ('start: <think> "c" | <[97-98]>', ["<think>c", "b"], ["c<think>"]),
        ('start: "a" "b"\n%ignore " "', ["a  b", "ab"], [" ab", "ab "]),
        ('%llguidance {"ignore_once": true}\nstart: "a" "b"\n%ignore " "', ["a b"], ["a  b"]),
    ],
)
def test_forms(checker, grammar, good, bad):
    for kind in (LARK, GBNF):
        matches = checker.matches(kind, grammar, good + bad)
        assert matches == [True] * len(good) + [False] * len(bad)


@pytest.mark.parametrize(
    ("grammar", "words"),
    [
        ('a: "a"', 'the rule "start" is not defined'),
        ('start: "a"\n  | b', 'line 2, column 5: the name "b" is not defined'),
        ('start: "a"\nstart: "b"', 'line 2, column 1: the name "start" is defined twice'),
        ('start: A\nA: "a" A?', 'the terminal "A" holds itself'),
        ("start: A\nA: start", 'line 2, column 4: the rule "start" cannot be part'),
        ('start: start "a"', 'the rule "start" matches no text'),
        ("start: /a(?!b)/", "line 1, column 9: a lookahead"),
        ("start: /(?<=a)b/", "a lookbehind"),
        ("start: /a.*?b/", "a lazy repeat"),
        ("start: /[a&&b]/", "needs a backslash"),
        ("start: /^a/m", "an anchor of a line"),
        ('start: pair{"a"}\npair{x}: x x', "line 1, column 12: templates"),
        ('start: "a"\n%declare B', 'line 2, column 2: the directive "declare"'),
        ("start: A\n%import python.A", 'the module "python" cannot be imported'),
        ("start: A\n%import common.A", 'the terminal "A" is not in common'),
        ("start[max_tokens=3]: /a+/", 'the option "max_tokens" is not supported'),
        ('start: %regex {"substring_chars": "a"}', "only %json"),
        ('start: %json {"$ref": "#/a"}', '"$ref" at # points to no schema'),
        ('start: "a" & "b"', "only a terminal"),
        ('start: "a"~3..2', "n at most m"),
        ('start: "ab".."c"', "one character at each end"),
        ('start: "\\d"', "a bad escape"),
        ('start: "a', "not closed"),
        ('start: ("a"', "not closed"),
        ('start: "a")', "line 1, column 11: expected the end of the line"),
        ("start: " + "(" * 300 + ")" * 300, "nested too deeply"),
    ],
)
def test_refusals_name_the_cause_and_its_place(checker, grammar, words):
    reply = checker.ask(LARK, grammar)
    assert words in reply["error"] and (reply["field"], reply["status"]) == ("grammar", 1)
    assert checker.ask(GBNF, embedded(grammar, name="tools[0]"))["field"] == "tools[0]"
    assert checker.matches(GBNF, embedded(grammar, lenient=True), ["any\ntext"]) == [True]


@pytest.mark.parametrize("name", EXAMPLES)
def test_inside_a_json_string(checker, name):
    grammar, good, bad = EXAMPLES[name]
    quoted = embedded(grammar, '"\\""', escaped=True).replace("::=", '::= "\\""', 1)
    texts = [json.dumps(text, ensure_ascii=False) for text in good + bad]
    assert checker.matches(GBNF, quoted, texts) == [True] * len(good) + [False] * len(bad)
    values = [*map(json.loads, checker.walks(GBNF, brief(quoted), count=30, tokens=300))]
    assert len(values) >= 3 and all(checker.matches(LARK, grammar, values))
    checker.walks(GBNF, quoted, count=2, tokens=40, audit=True)


def test_free_text_may_have_any_escape(checker):
    quoted = embedded('start: "<" /.+/', escaped=True)
    good = [r"\u003c\/\u00E9\u2014\ud83e\udda9\uffff\b"]
    bad = [r"<\u000a", r"<\n", r"<\ud83e", r"<\udda9", r"\u003d1", '<"', "<\t", r"<\x"]
    assert checker.matches(GBNF, quoted, good + bad) == [True] + [False] * len(bad)


def test_items_stay_distinct_inside_a_json_string(checker):
    schema = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}
    quoted = embedded(f"start: %json {json.dumps(schema)}", escaped=True)
    lists = [["a", "b"], ["a", "a"], ["é", "é"]]
    texts = [json.dumps(json.dumps(each, ensure_ascii=False))[1:-1] for each in lists]
    assert checker.matches(GBNF, quoted, texts) == [True, False, False]


def test_a_text_never_holds_its_closer(checker):
    grammar = 'start: ("<" | "/" | "a" | ">" | "(" start ")")*'
    tagged = embedded(grammar, '"</a>"', closer="</a>")
    texts = ["(</>a</a)</a>", "(</a>)</a>", "</a></a>"]
    assert checker.matches(GBNF, tagged, texts) == [True, False, False]
    outputs = checker.walks(GBNF, tagged, count=200, tokens=400)
    assert len(outputs) > 10 and {text.count("</a>") for text in outputs} == {1}
    assert (
        "no text without </a>"
        in checker.ask(GBNF, embedded('start: "</a>"', closer="</a>"))["error"]
    )


@pytest.mark.parametrize(
    "field",
    [
        {"guided_grammar": SUMS},
        {"structured_outputs": {"grammar": SUMS}},
        {"grammar": "%llguidance {}\n" + SUMS},
    ],
)
def test_lark_comes_where_gbnf_does(tiny_server, field):
    ask = {"messages": user("Hi"), "max_tokens": 40, "n": 8, "seed": 1, "temperature": 2}
    choices = tiny_server.ask(CHAT, **ask | field, logit_bias={IM_END: 8})["choices"]
    texts = [c["message"]["content"] for c in choices if c["finish_reason"] == "stop"]
    assert len(texts) >= 4 and all(map(judge(SUMS), texts))

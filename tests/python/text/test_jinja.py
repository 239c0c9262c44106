"""The template language against Jinja2; where bytes came from; errors and limits."""

import random
import re
from pathlib import Path

import pytest

from support.text.jinja_engines import Baton, disagreements, jinja2_render
from support.text.jinja_random import VARIABLES, Generator

CASES = [
    line.replace("¶", "\n")
    for line in Path(__file__).with_name("jinja_cases.txt").read_text("utf-8").split("\n")
    if line and not line.startswith("# ")
]


@pytest.fixture
def baton():
    with Baton() as driver:
        yield driver


def test_cases_match_jinja2(baton):
    found, rendered = disagreements(baton, [(source, VARIABLES) for source in CASES])
    assert found == []
    assert len(CASES) / 3 < rendered < len(CASES)


@pytest.mark.parametrize("kind, count", [(Generator.expression, 2000), (Generator.template, 300)])
def test_random_templates_match_jinja2(baton, kind, count):
    jobs = [(kind(Generator(seed)), VARIABLES) for seed in range(count)]
    found, rendered = disagreements(baton, jobs)
    assert found == []
    assert count / 2 < rendered < count


def test_variables_keep_order_width_and_nul(baton):
    variables = {"v": {"z": 2**64 - 1, "a": -(2**63), "f": 1.0, "i": 1, "s": "a\0b"}}
    source = "{{ v }}{{ v|tojson }}{{ v.s }}"
    assert baton.render(source, variables).text == jinja2_render(source, variables).text


def test_byte_order_mark_and_line_ends(baton):
    source = "\ufeff{% if 1 %}\r\na\r\n  {% endif %}\r\n{{ 'b\r\nc' }}\rd\r\n"
    assert baton.render(source).text == "a\nb\nc\nd"


# `u` is "<a b>" from the request, and `trusted` is not.
ORIGINS = {
    "{{ u }}{{ u }}|{{ '' ~ u[:0] }}{{ trusted }}": "«<a b><a b>»|{'k': ['t']}",
    "{{ bos_token + '<|' + messages[0].role + '|>' + u }}": "<s><|user|>«<a b>»",
    "{{ ('x' + u + 'y')[3:] }} {{ ('é' ~ u)[::-2] }} {{ u[1] }}": "« b>»y «> <» «a»",
    "{{ ('x' + u + ' y').split() }}": "['x«<a»', '«b>»', 'y']",
    "{{ ('x' + u).partition(' ')|join('-') }}": "x«<a»-« »-«b>»",
    "{{ (' x' + u + ' ')|trim }}{{ (u + 'x').strip('<x') }}": "x«<a b>a b>»",
    "{{ u.replace(' ', '_') }}{{ 'x_y'|replace('_', u) }}": "«<a»_«b>»x«<a b>»y",
    "{{ ('ß' + u + 'x')|upper }}{{ ('x' + u).title() }}": "SS«<A B>»XX«<A B>»",
    "{{ u.join('xy') }}{{ [u, 'x']|join(',') }}": "x«<a b>»y«<a b>»,x",
    "{{ '[{}]{:>6}'.format(u, u) }}{{ '[%.2s]' % u }}": "[«<a b>»] «<a b>»[«<a»]",
    "{{ (u + '{}').format('x') }}{{ (u + '%s') % 'x' }}": "«<a b>»x«<a b>»x",
    "{{ {'k': 'x' + u, u: 1}|tojson }}": '{"k": "x«<a b>»", "«<a b>»": 1}',
    "{{ d|tojson }}{{ d }}": '{"«k\\n»": "«\\"»"}{\'«k\\n»\': \'«"»\'}',
    "{% for k, v in d.items() %}{{ k }}={{ v }}{% endfor %}": '«k\n»=«"»',
    "{{ d|tojson|from_json|list }}{{ '[\"x\"]'|from_json|first }}": "['«k\\n»']x",
    "{{ ('[\"' + u + '\"]')|from_json|first }}": "«<a b>»",
    "{{ [u]|string }}{{ '<'|safe + u }}": "['«<a b>»']<«&lt;a b&gt;»",
    "{% macro m(a) %}({{ a }}){% endmacro %}{{ m(u)|lower }}": "(«<a b>»)",
    "{% set a %}({{ u }}){% endset %}{{ a * 2 }}": "(«<a b>»)(«<a b>»)",
    "{% filter indent(1) %}x\n{{ d|first }}y{% endfilter %}": "x\n «k\n» y",
    "{% for c in 'x' + u[:2] %}{{ c }},{% endfor %}": "x,«<»,«a»,",
    "{{ ['x', u]|sort|map('upper')|join }}{{ strftime_now(u + '%d') }}": "«<A B>»X«<a b>»05",
    "{% set a = 'x' + u %}{% set b = a + 'y' %}{{ a + u }}{{ b }}": "x«<a b><a b>»x«<a b>»y",
}


def test_bytes_keep_their_origin(baton):
    variables = {
        "u": "<a b>",
        "d": {"k\n": '"'},
        "trusted": {"k": ["t"]},
        "bos_token": "<s>",
        "messages": [{"role": "user"}],
    }
    assert {source: baton.render(source, variables).marked() for source in ORIGINS} == ORIGINS


def test_no_random_template_lends_trust_to_the_request(baton):
    """Only the request holds ¤ and ¦, and only the template holds §."""
    secret = "¤¦ ¤\n¦"
    variables = {**VARIABLES, "word": secret, "lines": secret, "words": [secret, "¤"]}
    variables["table"] = {"¦": [secret]}
    seen = 0
    for seed in range(4000):
        generator = Generator(seed)
        source = generator.expression() if seed % 4 else generator.template()
        result = baton.render("§" + source, variables)
        if result.outcome == "rendered":
            pieces = re.split("[«»]", result.marked())
            assert not re.search(r"[¤¦]|\\u00a[46]", "".join(pieces[::2])), source
            assert "§" not in "".join(pieces[1::2]), source
            seen += "¤" in result.text
    assert seen > 300


@pytest.mark.parametrize(
    "source, message",
    [
        ("a\r\n{% if x %}\n{{ 1 + }}", "line 3: expected an expression, found '}}'"),
        ("{% if x %}\n{% endfor %}", "line 2: expected 'endif', found 'endfor'"),
        ("\n{{ (1 }}\n\n", "line 2: a tag or a bracket in it is not closed"),
        ("{% extends 'a' %}", "line 1: expected a supported statement, found 'extends'"),
        (b"\n\xff", "line 2: the template is not valid UTF-8"),
        ("{% macro m() %}\n{{ a.b }}{% endmacro %}\n{{ m() }}", "line 2: 'a' is undefined"),
        ("{{ 'a'\n + none }}", "line 2: cannot apply '+' to string and none"),
        ("\n\n{{ 1|shout }}", "line 3: there is no filter named 'shout'"),
        ("{{ 2 ** 64 }}", "line 1: an integer does not fit in 64 bits"),
    ],
)
def test_errors_name_line_and_cause(baton, source, message):
    result = baton.render(source)
    assert (result.outcome, result.text) == ("failed", message)


def test_a_long_exception_is_cut_between_characters(baton):
    result = baton.render("{{ raise_exception('é' * 1000) }}")
    assert (result.outcome, result.text) == ("raised", "é" * 511)


def repeated(setup, step, times, finish=""):
    """A template that sets n.v to `setup`, and then again and again to `step`."""
    return (
        f"{{% set n = namespace(v={setup}) %}}{{% for i in range({times}) %}}"
        f"{{% set n.v = {step} %}}{{% endfor %}}{finish}"
    )


DEEP = "too deep"
RUNAWAYS = {
    "brackets": ("{{ " + "([" * 50000 + "])" * 50000 + " }}", DEEP),
    "signs": ("{{ " + "-" * 100000 + "1 }}", DEEP),
    "nots": ("{{ " + "not " * 100000 + "1 }}", DEEP),
    "elses": ("{{ " + "1 if 0 else " * 50000 + "1 }}", DEEP),
    "sums": ("{{ 1" + "+1" * 100000 + " }}", DEEP),
    "filters": ("{% filter e" + "|e" * 100000 + " %}{% endfilter %}", DEEP),
    "blocks": ("{% if 1 %}" * 50000 + "{% endif %}" * 50000, DEEP),
    "targets": ("{% set " + "(" * 100000 + "a" + ",)" * 100000 + " = 1 %}", DEEP),
    "macro": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", DEEP),
    "default": ("{% macro m(a=m()) %}{% endmacro %}{{ m() }}", DEEP),
    "loop": ("{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", DEEP),
    "maps": ("{{ 'a'|map(*['map'] * 100000) }}", DEEP),
    "printing": (repeated("[]", "[n.v]", 50000, "{{ n.v }}"), DEEP),
    "dumping": (repeated("[]", "{'a': n.v}", 50000, "{{ n.v|tojson }}"), DEEP),
    "hashing": (repeated("()", "(n.v,)", 50000, "{{ {n.v: 1} }}"), DEEP),
    "cycles": ("{% set a, b = [], [] %}{% do a.append(a), b.append(b) %}{{ a == b }}", DEEP),
    "searches": (repeated("'a' * 999999", "n.v if 'bc' * 120 in n.v else n.v", 99999), "steps"),
    "doubling": (repeated("'a'", "n.v + n.v", 64), "longer than 128 MiB"),
    "product": ("{{ 'ab' * 2 ** 63 }}", "longer than 128 MiB"),
    "padding": ("{{ '%999999999999s' % 1 }}", "longer than 128 MiB"),
    "output": (repeated("'a' * 50000000", "n.v", 1, "{{ n.v }}" * 3), "longer than 128 MiB"),
    "hoard": (repeated("[]", "[n.v, 'a' * 50000000]", 99), "more than 1024 MiB of memory"),
    "source": ("a" * (2**21 + 1), "longer than 2 MiB"),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_runaways_are_stopped(baton, name):
    source, cause = RUNAWAYS[name]
    result = baton.render(source)
    assert result.outcome == "failed" and cause in result.text


def test_growing_a_string_takes_linear_work(baton):
    source = repeated("''", "n.v + '<' + piece + '>'", "turns", "{{ n.v }}")
    piece = "é" * 2000
    half, whole = (baton.render(source, {"turns": n, "piece": piece}) for n in (2000, 4000))
    assert whole.text == f"<{piece}>" * 4000 and len(whole.plain) == 4000
    assert whole.steps < 2.5 * half.steps


def test_garbage_does_not_count_against_the_limit(baton):
    """Each loop allocates over 1 GiB in all."""
    reversing = repeated("0", "items[::-1][0]", 6000, "{{ n.v }}")
    assert baton.render(reversing, {"items": list(range(6000))}).text == "5999"
    prepending = repeated("''", "'a' * 2000 + n.v", 1100, "{{ n.v|length }}")
    assert baton.render(prepending).text == "2200000"


def test_collection_spares_what_is_in_use(baton):
    """`churn` forces collections while each construct holds values that nothing else names."""
    source = """
        {% set n = namespace(v=word ~ 1) %}
        {% macro churn() %}
          {% set n.v = word ~ 2 %}
          {% for i in range(9) %}{% set a = 'z' * 200000 %}{% set b = [word ~ i] * 9 %}{% endfor %}
        {% endmacro %}
        {% macro pair(a, b=churn(), c=word ~ 3) %}{{ a }}{{ churn() }}{{ c }}{{ caller() }}
        {% endmacro %}
        {{ n.v ~ churn() ~ [word ~ 4, churn(), {word ~ 5: churn()}] }}
        {{ (word ~ 6).replace(word[0] ~ '', churn()) }}{{ (word ~ 7)|replace('r', churn()) }}
        {% for a in (word ~ 8).split() if churn() is string %}
          {{ [loop, loop]|map(attribute='nextitem')|list }}{{ churn() }}{{ a }}
          {% call pair(a ~ 9) %}{{ churn() }}{{ a }}{% endcall %}
        {% endfor %}
        {% with a = word ~ 10, b = churn() %}{{ churn() }}{{ a }}{% endwith %}
        {% filter upper|replace('R', churn()) %}{{ word }}{{ churn() }}{{ word }}{% endfilter %}
    """
    assert disagreements(baton, [(source, VARIABLES)]) == ([], 1)


def test_mutated_templates_never_crash(baton):
    chance = random.Random(1)
    # A loop that grows its own list is one slip from running to the limits, which takes long.
    sources = [source.encode() for source in CASES if "append(b + 1)" not in source]
    sources += [Generator(seed).template().encode() for seed in range(100)]
    words = sorted({word for s in sources for word in re.findall(rb"\w+|\{[{%#]|[}%#]\}|.", s)})
    outcomes = []
    for _ in range(8000):
        parts = re.findall(rb"\w+|\W", chance.choice(sources))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(parts) + 1)
            replacement = [chance.choice(words), b"", chance.randbytes(1), *parts[at - 3 : at]]
            parts[at : at + chance.randint(0, 1)] = [chance.choice(replacement)]
        result = baton.render(b"".join(parts), VARIABLES)
        assert result.outcome != "failed" or re.match(r"line \d+: .", result.text)
        outcomes.append(result.outcome)
    assert min(outcomes.count("rendered"), outcomes.count("failed")) > len(outcomes) / 20

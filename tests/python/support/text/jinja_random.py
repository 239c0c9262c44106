"""Seeded random templates. Most parts get the types that they want, so that most render."""

import random
import re

VARIABLES = {
    "word": "Grüße, ΟΔΟΣ!",
    "lines": " a <b>\n\n'c' \"d\"\r\n\te\0 ",
    "empty": "",
    "count": 3,
    "ratio": -2.5,
    "nothing": None,
    "numbers": [3, 1, 2, 1.0, -7],
    "words": ["b", "A", "é", "a", ""],
    "people": [{"name": "Bo", "age": 9}, {"name": "al", "age": 30, "pets": ["cat"]}],
    "table": {"z": 1, "a": [None, True], "items": "x", "é": {"k": 1e-7}},
}

# Each $letter is replaced by one of that letter's lines.
GRAMMAR = {
    "s": r"""
        word | lines | empty | 'a' | "b c" | ', ' | 'é\n' | '<&>' | '12' | ' 3.5' | 'e'
        ($s + $s) | ($a ~ $a) | ($s * $k) | $s[$k:] | $s[:$k] | $s[$k:$k:$z] | ($a|string)
        $s.strip() | $s.lstrip($s) | $s.rstrip($s) | $s.lower() | $s.upper() | $s.title()
        $s.capitalize() | $s.replace($s, $s) | $s.replace($s, $s, $k) | $s.join($w) | ($s|safe)
        $s.removeprefix($s) | $s.removesuffix($s) | $s.center(9, '*') | $s.ljust(7) | $s.zfill(6)
        ($a|trim) | ($a|upper) | ($a|title) | ($s|e) | ($s|reverse) | ($a|replace($s, $a))
        ($l|join($s)) | ($s|string|indent($k, $b, $b)) | ($s|truncate(8, $b, '…', 0))
        ($a|tojson) | ($a|tojson(indent=$k)) | ($a|tojson($b, sort_keys=true)) | ($s|center(8))
        ('%s|%5r' % ($a, $a)) | ('%-4d%+07.2f' % ($n, $n)) | ('{}:{!r}'.format($a, $a))
        ('{:>6}{:08.3f}'.format($s ~ '', $n)) | ($s if $a else $s) | (missing|default($s))
    """,
    "k": "0 | 1 | 2 | -1 | -3 | 5 | count | true",
    "z": "1 | 2 | -1 | -2 | none",
    "n": """
        $k | $k | 7 | 0.5 | 1e3 | 0.1 | ratio | ($n + $n) | ($n - $n) | ($n * $n) | ($n / $n)
        ($n // $n) | ($n % $n) | (count ** $k) | (-$n) | ($n|abs) | ($n|round($k)) | ($a|int)
        ($n|round(1, 'floor')) | ($s|float) | ($s|length) | ($l|length) | (numbers[$k:]|sum)
        $s.find($s) | $s.rfind($s, $k) | $s.count($s, $k, $k) | ($s|wordcount) | (numbers|max)
        ($n + $n * $n - $n) | ($n * $n % 5)
    """,
    "b": """
        true | false | ($a == $a) | ($a != $a) | ($n < $n <= $n) | ($s >= $s) | ($w < $w)
        (not $a) | ($s in $s) | ($a not in $l) | ($s in $d) | ($b and $b or not $b)
        $s.startswith($s) | $s.endswith(($s, $s), $k) | $s.isdigit() | $s.isalpha() | $s.islower()
        $s.isspace() | ($a is $t) | ($a is not $t) | ($n is odd) | ($n is divisibleby 3)
    """,
    "t": """
        defined | undefined | none | string | number | integer | float | boolean | mapping | true
        sequence | iterable | false | callable | upper | escaped
    """,
    "w": """
        words | [$s, $s] | $s.split() | $s.split($s) | $s.rsplit($s, $k) | $s.split(none, $k)
        $s.rsplit(none, $k) | $s.splitlines($b) | ($s|list) | ($w|sort) | ($w|sort($b, $b))
        ($w|unique|list) | ($w|map('upper')|list) | ($d|list) | ($w + $w) | $w[$k:$k:$z]
        (people|map(attribute='name')|list) | ($s.partition($s)|list) | ($s.rpartition($s)|list)
    """,
    "l": """
        $w | $w | numbers | people | [] | [$a, $a] | ($a,) | ($a, $a) | ($l * $k) | $l[::$z]
        (range($k, 6, 2)|list) | ($l|reverse|list) | ($l|select|list) | ($l|reject('$t')|list)
        (people|selectattr('age', '>', $n)|list) | (people|rejectattr('pets')|list)
        (people|sort(attribute='name')) | ($d|dictsort) | ($d|items|list) | ($d.values()|list)
        ($l|batch(2, $k)|list) | (people|map(attribute='pets.0', default=$s)|list)
    """,
    "d": "table | people[1] | {} | {'a': $a, $s: $a} | dict(table, a=$a) | dict(x=$a, **table)",
    "a": """
        $s | $s | $n | $n | $b | $l | $d | none | nothing | missing | x | y | space.v | $l[$k]
        $d.a | $d[$s ~ 'a'] | $d.get($s, $a) | ($l|first) | ($l|last) | ($w|min) | $s[$k]
        ($a or $a) | ($a and $a) | ($a if $a) | ($a|default($a, $b))
        ([table, $w]|tojson|from_json)
    """,
    # An operation on whatever comes, which usually has to fail.
    "x": """
        $a + $a | $a - $a | $a * $a | $a < $a | $a in $a | ($a)[$a] | -$a | ($a).a | $a|length
        $a|list | $a|first | $a|last | $a|sort | $a|sum | $a|items|list | $a|join | $a|abs
        $a|float | $a|max | $a|unique|list | $a|dictsort | $a is even | $s.split($a) | {$a: 1}
        [$a][count - 3][$a:] | dict($a) | range($a)|list | $s.startswith($a)
        $a|select|list | $s % $a
    """,
}
CHOICES = {key: re.split(r" \| |\s*\n\s*", lines.strip()) for key, lines in GRAMMAR.items()}
STATEMENTS = [
    "{{ $a }}",
    "{{ $a }}",
    "{{ x }}{{ y }}",
    "{# note #}",
    "{% set x = $a %}",
    "{% set x, y = $a, $a %}",
    "{% set space.v = $a %}",
    "{% if $a %}$B{% elif $b %}$B{% else %}$B{% endif %}",
    "{% for x in $l %}$L{% endfor %}",
    "{% for y in $l if y != space.v %}$L{% else %}$B{% endfor %}",
    "{% for x, y in $d.items() %}$L{% endfor %}",
    "{% set y %}$B{% endset %}",
    "{% filter upper %}$B{% endfilter %}",
    "{% with x = $a, y = x %}$B{% endwith %}",
    "{% macro m(x, y=$a) %}$B{% endmacro %}{{ m($a) }}{{ m(y=$a) }}",
    "{% raw %} {{ x }}\n  {% endraw %}",
]
IN_LOOPS = [
    "{{ loop.index }}{{ loop.first }}{{ loop.previtem }}",
    "{{ loop.last }}{{ loop.nextitem }}",
    "{{ loop.revindex }}{{ loop.length }}{{ loop.cycle('a', 'b') }}",
    "{% if $b %}{% break %}{% endif %}",
    "{% if $b %}{% continue %}{% endif %}",
]
SPACING = ["", "", " ", "\n", "\n  ", "  \n\n", "t", "t\n\t", "\r\n", "\u00a0", " t "]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def expand(self, pattern, depth):
        return re.sub(r"\$(\w)", lambda found: self.part(found[1], depth), pattern)

    def part(self, key, depth):
        if key in "BL":
            return self.body(depth - 1, STATEMENTS + IN_LOOPS * 3 * (key == "L"))
        choices = CHOICES[key]
        if depth <= 0 or self.random.random() < 0.3:
            choices = [choice for choice in choices if "$" not in choice or len(choice) == 2]
        return self.expand(self.random.choice(choices), depth - 1)

    def body(self, depth, statements):
        if depth <= 0:
            statements = [s for s in statements if "$B" not in s and "$L" not in s]
        pick = self.random.choice
        pieces = [pick(SPACING)]
        for _ in range(self.random.randint(1, 3)):
            tags = re.sub(r"\{[{%#]", lambda t: t[0] + pick(["", "", "-", "+"]), pick(statements))
            tags = re.sub(r" ([%#]\})", lambda t: pick([" ", " ", " -", " +"]) + t[1], tags)
            tags = re.sub(r" \}\}", lambda _: pick([" }}", " -}}"]), tags)
            pieces += [self.expand(tags, depth), pick(SPACING)]
        return "".join(pieces)

    def expression(self):
        key = self.random.choice("ssnblaxx")
        return self.expand("{{ " + self.random.choice(CHOICES[key]) + " }}", 2)

    def template(self):
        return "{% set space = namespace(v=1) %}{% set x, y = 0, 'y' %}" + self.body(2, STATEMENTS)

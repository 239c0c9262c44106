"""Regular expressions, grammars and schemas."""

import random
import re

from text.test_grammar import random_regex
from text.test_grammar_lark import EXAMPLES, random_grammar

from seeds.cases import compact, literals, within
from support.text import random_schemas


def grammar_texts():
    return within(literals("text/test_grammar.py", "text/test_grammar_schema.py"), str)


def regex():
    yield from (text for text in grammar_texts() if re.search(r"[\\*+?]", text))
    yield from (random_regex(random.Random(seed), 2) for seed in range(60))


def gbnf():
    yield from (text.replace("%d", "3") for text in grammar_texts() if "::=" in text)
    tags = {"before_key": "<p=", "after_key": ">\n", "after_value": "\n</p>\n", "python": True}
    notations = [
        {"tags": tags | {"between": "\n", "after_string_key": "!"}, "object": True},
        {"quote": "<|im_start|>", "bare_keys": True, "sort_keys": True},
        {"comma": ", ", "colon": ": ", "lenient": True, "name": "tools"},
    ]
    for seed in range(24):
        shape = random_schemas.random_schema(seed)[0]
        yield f"root ::= @json({compact(shape)}, {compact(notations[seed % 3])})"
    larks = [
        *within(literals("text/test_grammar_lark.py"), str),
        *(e[0] for e in EXAMPLES.values()),
    ]
    yield from (text for text in larks if "start" in text)
    for seed, (text, _, _) in enumerate(EXAMPLES.values()):
        yield random_grammar(random.Random(seed), seed % 2)
        yield f'root ::= @unless("a", @lark({compact(text)}, {{"escaped": true}}))'
        yield f'root ::= @lark({compact(text)}, {{"closer": "</b>", "lenient": true}})'


def schema():
    yield from map(compact, within(literals("text/test_grammar_schema.py"), dict))
    yield from (compact(random_schemas.random_schema(seed)[0]) for seed in range(80))

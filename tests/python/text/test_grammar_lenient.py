"""Lenient schemas: none is refused, and each gives up as little as it can."""

import copy
import json
import random

import pytest

from support.text.constraining import GBNF, SCHEMA, Checker, write_model
from support.text.random_schemas import random_schema


@pytest.fixture(scope="module")
def checker(tmp_path_factory):
    with Checker(write_model(tmp_path_factory.mktemp("lenient") / "model")) as running:
        yield running


def call(schema, **options):
    return f"@json({json.dumps(schema)}, {json.dumps({'lenient': True} | options)})"


def assert_allows(checker, schema, good, bad, **options):
    texts = [json.dumps(document) for document in good + bad]
    matches = checker.matches(GBNF, "root ::= " + call(schema, **options), texts)
    assert [text for text, got in zip(texts, matches, strict=True) if got] == texts[: len(good)]


def assert_argument_allows(checker, schema, good, bad):
    """The argument beside it stays enforced."""
    tool = {"properties": {"p": schema, "q": {"pattern": "^q$"}}, "required": ["p"]}
    bad = [{"p": value} for value in bad] + [{}, {"p": good[0], "q": "x"}]
    assert_allows(checker, tool, [{"p": value, "q": "q"} for value in good], bad, object=True)


STRING, INTEGER = {"type": "string"}, {"type": "integer"}
A = {"type": "object", "properties": {"a": INTEGER}}
LOST = {"$ref": "#/$defs/lost"}

SLOPPY = [
    ({"type": "float", "minimum": "0", "required": True}, [0, 0.5], [-1, "0"]),
    ({"type": "int", "maximum": "1e1", "minimum": "low"}, [10, -3], [11, 0.5]),
    ({"type": "STRING", "maxLength": "2", "minLength": -1}, ["", "12"], ["abc", 1]),
    ({"type": "OBJECT", "properties": {"a": {"type": "BOOLEAN"}}}, [{"a": True}], [{"a": 1}]),
    ({"type": "dict", "additionalProperties": "False"}, [{}], [{"a": 1}, []]),
    ({"type": "any"}, [1, "a", [], None], []),
    ({"type": "Widget", "maximum": 1}, [1, "a"], [2]),
    ({"type": ["str", None]}, ["a", None], [1]),
    ({"type": "Optional[List[int | str]] | bool"}, [[1], None, True], [1, "a"]),
    ({"type": "string[]", "min_items": "1"}, [["a"]], ["a", []]),
    ({"type": "str, optional"}, ["a"], [1]),
    ({"type": "string", "enum": ["a"], "nullable": True}, ["a", None], ["b"]),
    ({"allOf": [A], "nullable": True}, [{"a": 1}, None], [{"a": "x"}, 1]),
    ({"type": "tuple", "items": [{"type": "float"}, "str"]}, [[0.5, "a"]], [["a"], [1, 1]]),
    ({"type": "array", "items": "integer"}, [[1, 2]], [["a"]]),
    ({"type": "string", "enum": "on"}, ["on"], ["off"]),
    ({"type": "string", "enum": "on, off"}, ["on", "off"], [1]),
    ({"type": "string", "enum": []}, ["a"], [1]),
    ({"type": "INTEGER", "format": "enum", "enum": ["101", "201"]}, [101], ["101", 102]),
    ({"type": "string", "enum": [1, 2]}, ["1"], [1, "3"]),
    ({"type": "integer", "enum": ["low", "high"]}, ["low"], [1]),
    ({"type": "array", "items": STRING, "enum": ["a", "b"]}, [["b", "a"]], [["c"], "a"]),
    ({"properties": {"a": INTEGER | {"required": True}}}, [{"a": 1}], [{}]),
    (A | {"required": "a"}, [{"a": 1}], [{}]),
    (A | {"required": ["a", 7, None]}, [{"a": 1}], [{}]),
    ({"properties": {"a": INTEGER, "required": ["a"]}}, [{"a": 1}], [{}]),
    ({"properties": [{"name": "a", "type": "int"}, "b"]}, [{"a": 1, "b": []}], [{"a": "x"}]),
    ({"type": "object", "properties": []}, [{}], [[]]),
    ({"properties": {"a": None, "b": "int", "c": "number of days"}}, [{"a": 1, "c": ""}], [1]),
    ({"properties": {"b": "int"}}, [{"b": 1}], [{"b": "x"}]),
    ({"any_of": [STRING, {"type": "NULL"}]}, ["a", None], [1]),
    ({"anyOf": STRING, "oneOf": [], "not": 3, "$ref": 4}, ["a"], [1]),
]

UNENFORCEABLE = [
    (LOST, [1, {"a": []}], []),
    ({"$ref": "https://example.com/a.json", "type": "string"}, ["a"], [1]),
    (A | LOST, [{"a": 1, "more": 2}], [{"a": "x"}]),
    ({"oneOf": [LOST, STRING]}, ["a", 1], []),
    (STRING | {"not": LOST}, ["a"], [1]),
    ({"if": LOST, "then": STRING, "else": INTEGER}, ["a", 1], [None]),
    (STRING | {"pattern": r"^[a-z-]+(?<!-)$"}, ["a-b"], ["A"]),
    (STRING | {"pattern": r"^(?>a++)(['x])b\1$"}, ["aa'b'"], ["b"]),
    (STRING | {"pattern": r"^(?!a(?<=b))"}, ["a"], [1]),
    (STRING | {"pattern": "^[a-", "maxLength": 1}, ["?"], ["ab"]),
    (STRING | {"not": {"pattern": "(?<=a)b"}}, ["b"], [1]),
    (A | {"patternProperties": {"(": {}}, "additionalProperties": False}, [{"x": 1}], [{"a": ""}]),
]

CLOSED = {"additionalProperties": False}
B = {"properties": {"b": STRING}, "required": ["b"]}
LINK = {"$ref": "#/properties/p"}
CONTRADICTORY = [
    (INTEGER | {"minimum": 3, "maximum": 2, "multipleOf": 2}, [8], [3, "a"]),
    (STRING | {"pattern": "^a{3}$", "maxLength": 2}, ["aaa"], ["b"]),
    (STRING | {"pattern": "/^a$/", "maxLength": 1}, ["a"], ["aa"]),
    (A | CLOSED | {"required": ["a", "gone"]}, [{"a": 1}], [{}, {"a": "x"}]),
    ({"allOf": [A | CLOSED, B]}, [{"a": 1, "b": "x"}], [{"a": "x", "b": "x"}, {"a": 1}]),
    ({"type": "array", "items": {"const": 1}, "minItems": 2, "uniqueItems": True}, [[1, 1]], [[1]]),
    ({"properties": {"next": LINK}, "required": ["next"]}, [{"next": {"next": None}}], [{}]),
    ({"properties": {"a": {"not": {}}, "b": False, "c": {}}}, [{"c": 1}], [{"a": 1}, {"b": 1}]),
]

CHOICES = [{"anyOf": [{"required": [f"a{i}"]}, {"required": [f"b{i}"]}]} for i in range(40)]
EXPLOSIVE = A | {"allOf": CHOICES}


@pytest.mark.parametrize(("schema", "good", "bad"), SLOPPY + UNENFORCEABLE + CONTRADICTORY)
def test_only_the_faulty_part_is_relaxed(checker, schema, good, bad):
    assert_argument_allows(checker, schema, good, bad)


@pytest.mark.parametrize("schema", [None, 7, "text", [], False, {"not": {}}, STRING, {"enum": [1]}])
def test_a_root_that_is_no_object_allows_any_object(checker, schema):
    assert_allows(checker, schema, [{}, {"a": [1]}], [1, "a"], object=True)


def test_a_part_that_costs_too_much_alone_is_relaxed(checker):
    assert_argument_allows(checker, EXPLOSIVE, [{"a": 1, "a0": 1}], [{"a": "x"}, 1])


def test_a_schema_that_is_too_deep_is_enforced_from_the_top(checker):
    chain = {f"{i}": {"properties": {"p": {"$ref": f"#/$defs/{i + 1}"}}} for i in range(1000)}
    schema = {"$defs": chain | {"1000": {}}, "$ref": "#/$defs/0"}
    assert_allows(checker, schema, [{"p": {"p": {}}}], [{"p": {"p": 1}}])


def test_costly_schemas_leave_room_for_the_others(checker):
    strict = f'"=" @json({json.dumps(A)})'
    grammar = "root ::= " + " | ".join([call(EXPLOSIVE, object=True)] * 40 + [strict])
    texts = ['{"a":1}', "1", '={"a":1}', '={"a":""}']
    assert checker.matches(GBNF, grammar, texts) == [True, False, True, False]


def test_a_sloppy_string_between_tags_may_look_like_a_number(checker):
    tags = {"before_key": "<", "after_key": ">", "after_value": "</>"}
    grammar = "root ::= " + call({"properties": {"a": {"type": "str"}, "b": "int"}}, tags=tags)
    assert checker.matches(GBNF, grammar, ["<a>7</><b>7</>", "<b>x</>"]) == [True, False]


KEYS = """type enum const required properties items prefixItems additionalProperties $ref $id allOf
anyOf oneOf not if then pattern format minimum exclusiveMaximum multipleOf minLength maxItems
minItems uniqueItems contains minContains minProperties propertyNames patternProperties nullable
dependencies unevaluatedProperties unevaluatedItems $schema $dynamicRef""".split()
VALUES = [None, True, False, 0, -1, 3, 1e308, 2**64, 0.1, "", "0", "float", "#", "#/x", "a.json"]
VALUES += ["(?<=a)", "[", [], [[]], [None], ["a", 1], {}, {"a": 1}, {"$ref": "#"}, [{"$ref": "#"}]]


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for child in value.values() if isinstance(value, dict) else value:
            yield from containers(child)


def mutate(schema, chance):
    parts = list(containers(schema))
    part = chance.choice(parts)
    value = copy.deepcopy(chance.choice(VALUES if chance.random() < 0.8 else parts))
    if isinstance(part, list):
        part.insert(0, value)
    else:
        part[chance.choice(list(part) if part and chance.random() < 0.5 else KEYS)] = value


NOTATIONS = [
    {},
    {"object": True, "any_order": True},
    {"object": True, "quote": "<|im_start|>", "bare_keys": True, "comma": ",", "colon": ":"},
    {"tags": {"before_key": "<", "after_key": ">", "after_value": "</>"}},
]


def test_no_mutated_schema_is_refused(checker):
    refused = 0
    for seed in range(600):
        chance = random.Random(seed)
        schema = copy.deepcopy(random_schema(seed)[0])
        for _ in range(chance.randint(1, 6)):
            mutate(schema, chance)
        refused += "error" in checker.ask(SCHEMA, schema)
        grammar = "root ::= " + call(schema, **NOTATIONS[seed % 4])
        for text in checker.walks(GBNF, grammar, count=2, tokens=60, seed=seed):
            assert seed % 4 != 1 or isinstance(json.loads(text), dict)
    assert refused > 300


def has_contradiction(checker, schema):
    sections = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    parts = [part for part in containers(schema) if "type" in part or "allOf" in part]
    parts += [part for part in containers(schema) if "oneOf" in part]
    return any("error" in checker.ask(SCHEMA, part | sections) for part in parts)


def test_a_sound_schema_is_enforced_as_if_it_were_strict(checker):
    """Equal masks give equal walks."""
    compared = 0
    for seed in range(150):
        schema, _ = random_schema(seed)
        plan = {"count": 4, "tokens": 100, "seed": seed}
        if not has_contradiction(checker, schema):
            strict = checker.walks(SCHEMA, schema, **plan)
            assert checker.walks(GBNF, "root ::= " + call(schema), **plan) == strict, schema
            compared += len(strict)
    assert compared > 400

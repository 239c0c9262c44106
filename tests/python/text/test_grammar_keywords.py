"""The keywords of JSON Schema that take more than one look at a value, against `jsonschema`."""

import itertools
import json
import random

import jsonschema
import pytest

from support.text.constraining import GBNF, SCHEMA, Checker, write_model


@pytest.fixture(scope="module")
def checker(tmp_path_factory):
    with Checker(write_model(tmp_path_factory.mktemp("keywords") / "model")) as running:
        yield running


def validator_of(schema):
    return jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)(schema)


def assert_exact(checker, schema, documents, walks=20):
    """Just the valid ones are allowed, and random walks end in valid ones."""
    validator = validator_of(schema)
    valid = [validator.is_valid(document) for document in documents]
    assert 0 < sum(valid) < len(documents)
    texts = [json.dumps(document, ensure_ascii=False) for document in documents]
    matches = checker.matches(SCHEMA, schema, texts)
    assert [text for text, a, b in zip(texts, valid, matches, strict=True) if a != b] == []
    outputs = checker.walks(SCHEMA, schema, count=walks, tokens=600)
    assert outputs and [text for text in outputs if not validator.is_valid(json.loads(text))] == []


def lists_of(values, longest):
    return [list(row) for n in range(longest + 1) for row in itertools.product(values, repeat=n)]


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def array(items=True, **keywords):
    return {"type": "array", "items": items} | keywords


BOOLEAN, INTEGER, STRING = {"type": "boolean"}, {"type": "integer"}, {"type": "string"}
UNIQUE = {"uniqueItems": True}
FLAGS = record(a=BOOLEAN, b=BOOLEAN)
ALL_FLAGS = [{"a": a, "b": b} for a in (True, False) for b in (True, False)]
TREE = {"type": "array", "items": {"$ref": "#"}, "maxItems": 2} | UNIQUE
AB = {"enum": ["a", "b"]}

# ---- Unique items ----


@pytest.mark.parametrize(
    ("schema", "documents"),
    [
        (array(FLAGS) | UNIQUE, lists_of(ALL_FLAGS, 4)),
        (array(FLAGS, minItems=4) | UNIQUE, lists_of(ALL_FLAGS, 4)),
        (array(array(AB) | UNIQUE, minItems=2) | UNIQUE, lists_of(lists_of("ab", 2), 3)),
        (array() | UNIQUE, lists_of([1, 1.0, True, "1", [1], {"a": 1}, {"a": [1.0]}, None], 2)),
        (TREE, lists_of(lists_of([[], [[]]], 2), 2)),
        (array(AB, prefixItems=[{"const": "b"}, STRING]) | UNIQUE, lists_of("abc", 4)),
        (array(False, prefixItems=[AB, INTEGER], minItems=2) | UNIQUE, lists_of(["a", 1], 3)),
        (array(STRING, contains={"const": "c"}) | UNIQUE, lists_of("abc", 3)),
    ],
)
def test_unique_items(checker, schema, documents):
    assert_exact(checker, schema, documents)


@pytest.mark.parametrize(
    ("one", "same", "other"),
    [
        ('{"a":1,"b":[2]}', '{\n  "b": [ 2 ],\n\t"a": 1 }', '{"b":[1],"a":2}'),
        ('{"a":2}', '{"a":1,"a":2}', '{"a":2,"b":2}'),
        ("[10,0.5,0]", "[10.0,0.500,-0.0]", "[1.0,0.5,0]"),
        ("[100]", "[1e2]", "[37.7749295]"),
        ("[0.3]", "[0.29999999999999999]", "[0.29999999999999]"),
        ('["a, ]\\" b"]', '["\\u0061, ]\\" b"]', '["a,]\\" b"]'),
    ],
)
def test_items_are_compared_as_values(checker, one, same, other):
    assert json.loads(one) == json.loads(same) != json.loads(other)
    texts = [f"[{one},{same}]", f"[{same},{one}]", f"[{one},{other}]"]
    assert checker.matches(SCHEMA, array() | UNIQUE, texts) == [False, False, True]


def test_a_constant_equals_the_same_number_in_another_form(checker):
    schema = array({"anyOf": [{"const": 1e-05}, {"type": "number"}]}) | UNIQUE
    texts = ["[1e-05,0.00001]", "[0.000010,1e-05]", "[1e-05,0.0001]"]
    assert checker.matches(SCHEMA, schema, texts) == [False, False, True]


def test_a_list_that_needs_every_value_has_no_dead_end(checker):
    """There are five lists of distinct letters, and no sixth."""
    item = record(tags=array(AB) | UNIQUE, end={"const": 0})
    outputs = checker.walks(SCHEMA, array(item, minItems=5) | UNIQUE, count=30, tokens=2000)
    assert len(outputs) == 30
    for text in outputs:
        tags = sorted("".join(item["tags"]) for item in json.loads(text))
        assert tags == ["", "a", "ab", "b", "ba"]
    assert "satisfies" in checker.ask(SCHEMA, array(FLAGS, minItems=5) | UNIQUE)["error"]


def test_a_long_list_of_unique_objects(checker):
    schema = array(record(kind={"const": "row"}, name=STRING, size=INTEGER)) | UNIQUE
    rows = [{"kind": "row", "name": f"item {i % 20}", "size": i} for i in range(100)]
    texts = [json.dumps(rows, indent=2), json.dumps(rows + rows[:1])]
    assert checker.matches(SCHEMA, schema, texts) == [True, False]


@pytest.mark.parametrize(
    ("options", "template"),
    [
        ({"any_order": True}, '[{"a":true,"b":"x, }"},{"b":"x, }","a":%s}]'),
        (
            {"quote": "<|im_start|>", "bare_keys": True, "comma": ",", "colon": ":"},
            '[{a:true,b:"x, }"},{a:%s,b:"x, }"}]'.replace('"', "<|im_start|>"),
        ),
    ],
)
def test_unique_objects_in_the_notations_of_tools(checker, options, template):
    schema = array(record(a=BOOLEAN, b=STRING)) | UNIQUE
    grammar = f"root ::= @json({json.dumps(schema)}, {json.dumps(options)})"
    assert checker.matches(GBNF, grammar, [template % "true", template % "false"]) == [False, True]


# ---- Other keywords ----

ONE, BIG = {"const": 1}, {"minimum": 2}
DIGIT = {"enum": [0, 1, 2]}


@pytest.mark.parametrize(
    "schema",
    [
        {"contains": ONE},
        {"contains": ONE, "minContains": 2, "maxItems": 3},
        {"contains": BIG, "minContains": 0, "maxContains": 1},
        {"contains": ONE, "maxContains": 2, "minItems": 3, "prefixItems": [BIG]},
        {"allOf": [{"contains": ONE}, {"contains": {"minimum": 1}, "minContains": 2}]},
        {"contains": ONE, "maxItems": 1000000},
        {"not": {"contains": ONE}},
        {"oneOf": [{"contains": ONE}, {"contains": BIG}]},
        {"prefixItems": [ONE], "not": {"items": ONE}},
    ],
)
def test_contains(checker, schema):
    assert_exact(checker, array(DIGIT) | schema, lists_of([0, 1, 2], 4))


DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
SCALARS = [None, True, 1, 7, "a", "abc"]
SITE = "https://example.com/schemas/"
SIBLINGS = {"definitions": {"s": STRING}, "allOf": [{"$ref": "#/definitions/s", "maxLength": 1}]}


@pytest.mark.parametrize(
    "schema",
    [
        {"$id": SITE + "a.json", "$ref": "b.json"}
        | {"$defs": {"b": {"$id": SITE + "b.json"} | STRING}},
        {"$id": SITE + "a.json", "$ref": SITE + "in/b.json#/$defs/c"}
        | {"$defs": {"b": {"$id": "in/b.json", "$defs": {"c": {"$ref": "../../up/./d"}}}}}
        | {"not": {"not": {"$id": "/up/d", "type": "integer"}}},
        {"$id": SITE + "a.json", "$ref": "in/b.json"}
        | {
            "$defs": {
                "wrong": {"$id": "c.json"} | STRING,
                "right": {"$id": "in/c.json"} | INTEGER,
                "b": {"$id": "in/b.json", "$ref": "c.json"},
            }
        },
        DRAFT_4 | {"definitions": {"n": {"id": "#n"} | INTEGER}, "allOf": [{"$ref": "#n"}]},
        DRAFT_7 | {"definitions": {"s": STRING}, "$ref": "#/definitions/s", "type": "object"},
        DRAFT_7 | SIBLINGS,
        SIBLINGS,
        {"$defs": {"n": {"$dynamicAnchor": "n"} | INTEGER}, "$dynamicRef": "#n"},
    ],
)
def test_references(checker, schema):
    assert_exact(checker, schema, SCALARS)


OBJECT = {"type": "object"}
PAIRS = [{}] + [{key: value} for key in ("a", "ab", "x1") for value in (1, "s")]
PAIRS += [other | {"a": 1} for other in PAIRS[3:]]
ONLY = {"additionalProperties": False}


@pytest.mark.parametrize(
    ("schema", "documents"),
    [
        (INTEGER | {"not": {"multipleOf": 3}}, [-3, -1, 0, 4, 9]),
        ({"type": "number", "oneOf": [{"multipleOf": 0.5}, {"multipleOf": 2}]}, [1, 1.5, 2, 0.1]),
        (OBJECT | {"not": {"patternProperties": {"^x": INTEGER}}}, PAIRS),
        (OBJECT | {"not": {"propertyNames": {"maxLength": 1}}}, PAIRS),
        (OBJECT | {"not": {"properties": {"a": {}}, "additionalProperties": STRING}}, PAIRS[:7]),
        ({"enum": PAIRS, "not": {"additionalProperties": INTEGER}}, PAIRS),
        (
            {"oneOf": [ONLY | {"patternProperties": {start: {}}} for start in ("^a", "^x")]},
            PAIRS,
        ),
        (
            {"allOf": [{"properties": {"a": INTEGER}}], "unevaluatedProperties": False}
            | {"anyOf": [record(ab=STRING), {"patternProperties": {"^x": INTEGER}}]},
            [dict(sorted(pair.items())) for pair in PAIRS],
        ),
        (
            {"allOf": [{"prefixItems": [ONE]}], "unevaluatedItems": BIG, "type": "array"},
            lists_of([1, 2], 3),
        ),
    ],
)
def test_what_fails_or_escapes_another_schema(checker, schema, documents):
    assert_exact(checker, schema, documents)


@pytest.mark.parametrize("required", [[], ["kind"]])
def test_many_conditions_on_one_property(checker, required):
    rules = [
        {
            "if": record(kind={"const": i}) | {"required": required},
            "then": record(size={"const": i}),
        }
        for i in range(40)
    ]
    for rule in rules:
        del rule["if"]["type"]
    documents = [{"kind": kind, "size": size} for kind in (0, 39, 40) for size in (0, 39)]
    assert_exact(checker, record(kind=INTEGER, size=INTEGER) | {"allOf": rules}, documents)


def test_branches_that_patterns_tell_apart(checker):
    branches = [
        record(kind=STRING | {"pattern": f"^k{i}$"}, size={"minimum": i}) for i in range(30)
    ]
    documents = [{"kind": kind, "size": 5} for kind in ("k5", "k6", "k")]
    assert_exact(checker, {"oneOf": branches}, documents)


def test_long_names_of_categories(checker):
    schema = STRING | {"pattern": r"^\p{Uppercase_Letter}\p{Letter}+\P{gc=Number}\p{digit}$"}
    texts = [f'"{text}"' for text in ("Éa潮-٣", "éa-1", "A1-1", "Aa11")]
    assert checker.matches(SCHEMA, schema, texts) == [True, False, False, False]


# ---- The order of keys ----


def listing(*names):
    return {"properties": {name: {"const": 0} for name in names}}


@pytest.mark.parametrize(
    ("schema", "order"),
    [
        ({"allOf": [listing("z", "b"), listing("y", "a")]}, "zbya"),
        ({"allOf": [listing("z", "b")]} | listing("y", "a"), "zbya"),
        (listing("y", "a") | {"allOf": [listing("z", "b")]}, "yazb"),
        ({"$ref": "#/$defs/d", "$defs": {"d": listing(*"zba")}} | listing("b", "c"), "zbac"),
        (listing("b", "c") | {"$ref": "#/$defs/d", "$defs": {"d": listing(*"zba")}}, "zbca"),
        ({"allOf": [listing("a", "z")]} | listing("z", "a"), "za"),
        ({"anyOf": [listing("b", "a")]} | listing("z"), "zba"),
        ({"allOf": [{"anyOf": [listing("z")]}, listing("b", "a")]}, "zba"),
        (
            {
                "allOf": [
                    {"if": listing("a"), "then": {}},
                    {"not": record(a=STRING)},
                    listing(*"za"),
                ]
            },
            "za",
        ),
        (listing("z", "a") | {"additionalProperties": {"const": 0}, "maxProperties": 3}, "za"),
    ],
)
def test_keys_keep_their_declared_order(checker, schema, order):
    schema = {"required": sorted(order), "type": "object"} | schema
    outputs = checker.walks(SCHEMA, schema, count=10)
    assert {"".join(list(json.loads(text))[: len(order)]) for text in outputs} == {order}


# ---- All at once ----

LEAVES = [True, ONE, BIG, AB, INTEGER, STRING, BOOLEAN, {"multipleOf": 2}, {"const": [1]}]


def tangle(chance, depth):
    if depth == 0:
        return chance.choice(LEAVES)

    def inner():
        return tangle(chance, chance.randrange(depth))

    makers = [
        lambda: {chance.choice(["allOf", "anyOf", "oneOf"]): [inner(), inner()]},
        lambda: {"not": inner()},
        lambda: {"if": inner(), "then": inner(), "else": inner()},
        lambda: {"type": chance.choice(["array", "object"])},
        lambda: {chance.choice(["items", "contains", "unevaluatedItems"]): inner()},
        lambda: {"contains": inner(), chance.choice(["minContains", "maxContains"]): 2},
        lambda: {"prefixItems": [inner()]},
        lambda: UNIQUE,
        lambda: {chance.choice(["minItems", "maxItems", "minProperties", "maxProperties"]): 2},
        lambda: {"properties": {chance.choice("ab"): inner()}},
        lambda: {"required": [chance.choice("ab")]},
        lambda: {"patternProperties": {chance.choice(["a", "^b$"]): inner()}},
        lambda: {chance.choice(["additionalProperties", "unevaluatedProperties"]): inner()},
        lambda: {"propertyNames": AB},
    ]
    return {key: value for make in chance.sample(makers, 4) for key, value in make().items()}


def test_seeded_tangles(checker):
    values = [1, 2, "a", [1], {"a": 1}]
    documents = lists_of(values, 2) + lists_of(values[:2], 3) + values
    documents += [{"a": a, key: b} for a in values for b in values for key in ("a", "b")]
    texts = [json.dumps(document) for document in documents]
    allowed = valid = finished = 0
    for seed in range(150):
        schema = tangle(random.Random(seed), 2)
        validator = validator_of(schema)
        expected = [validator.is_valid(document) for document in documents]
        plan = {"count": 4, "tokens": 100, "seed": seed}
        reply = checker.ask(SCHEMA, schema, texts=texts, walk=plan)
        if "error" in reply:
            assert "satisfies" in reply["error"] and not any(expected), schema
            continue
        assert all(a or not b for a, b in zip(expected, reply["matches"], strict=True)), schema
        for walk in filter(lambda walk: walk["complete"], reply["walks"]):
            assert validator.is_valid(json.loads(bytes(walk["bytes"]))), schema
            finished += 1
        allowed += sum(reply["matches"])
        valid += sum(expected)
    assert finished > 400 and allowed > valid / 2

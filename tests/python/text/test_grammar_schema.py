"""JSON Schema, against the `jsonschema` package and the schemas that pydantic makes."""

import datetime
import decimal
import enum
import ipaddress
import json
import re
import uuid
from typing import Annotated, Any, Literal

import jsonschema
import pydantic
import pytest
from pydantic import BaseModel, Field

from support.serving import CHAT, user
from support.text.constraining import GBNF, SCHEMA, Checker, write_model
from support.text.random_schemas import FORMATS, random_schema

UNSATISFIABLE = "no value that can be generated satisfies"


@pytest.fixture(scope="module")
def checker(tmp_path_factory):
    with Checker(write_model(tmp_path_factory.mktemp("grammar") / "model")) as running:
        yield running


def validator_of(schema):
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    return kind(schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER)


def assert_valid(schema, texts):
    validator = validator_of(schema)
    for text in texts:
        faults = [fault.message for fault in validator.iter_errors(json.loads(text))]
        assert not faults, (text, schema)


def spellings(document):
    styles: list[dict[str, Any]] = [{}, {"separators": (",", ":")}, {"indent": 2}]
    return [json.dumps(document, ensure_ascii=False, **style) for style in styles]


def assert_agrees(checker, schema, documents):
    """The grammar accepts just the valid ones. Returns how many those are."""
    validator = validator_of(schema)
    cases = [(text, validator.is_valid(d)) for d in documents for text in spellings(d)]
    matches = checker.matches(SCHEMA, schema, [text for text, _ in cases])
    assert [case for case, got in zip(cases, matches, strict=True) if case[1] != got] == [], schema
    return sum(matches) // 3


def test_the_formats_have_checkers():
    assert set(FORMATS) - set(validator_of({}).format_checker.checkers) == {"unheard-of"}


def test_seeded_schemas(checker):
    schemas = finished = accepted = seed = 0
    while schemas < 500:
        schema, draw = random_schema(seed := seed + 1)
        documents = [draw() for _ in range(8)]
        if error := checker.ask(SCHEMA, schema).get("error"):
            assert UNSATISFIABLE in error, schema
            assert not any(map(validator_of(schema).is_valid, documents)), schema
            continue
        outputs = checker.generate(SCHEMA, schema, count=3, seed=seed)
        assert_valid(schema, outputs + checker.walks(SCHEMA, schema, count=5, seed=seed))
        accepted += assert_agrees(checker, schema, documents)
        finished += len(outputs)
        schemas += 1
    print(f"{seed} seeds, {finished} finished outputs, {accepted} valid documents")
    assert seed < 560 and finished > 1400 and accepted > 1400


def test_masks_hold_exactly_the_tokens_that_can_be_taken(checker):
    audited = 0
    for seed in range(40):
        schema, _ = random_schema(seed)
        if "uniqueItems" not in json.dumps(schema) and "error" not in checker.ask(SCHEMA, schema):
            checker.walks(SCHEMA, schema, count=2, tokens=40, seed=seed, audit=True)
            audited += 1
    assert audited == 37


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grønn"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    weight: float = Field(gt=0, lt=120.5)


class Home(BaseModel):
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(max_length=3)
    colour: Colour | None = None
    code: str = Field(pattern=r"^[A-Z]{2}\d{2,4}$", description="Where it is")


class Tree(BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")
    label: str = Field(min_length=1, max_length=4)
    children: list["Tree"] = []


class Record(BaseModel):
    key: pydantic.UUID4
    day: datetime.date
    moment: datetime.datetime
    span: datetime.timedelta
    price: decimal.Decimal = Field(max_digits=5, decimal_places=2)
    address: ipaddress.IPv4Address
    site: pydantic.AnyUrl


class Collections(BaseModel):
    tags: set[str]
    colours: frozenset[Colour] = Field(min_length=2)
    numbers: set[Annotated[int, Field(ge=0, le=3)]]
    pair: tuple[int, str]
    scores: dict[str, float] = Field(min_length=2, max_length=3)
    by_colour: dict[Colour, bool]
    even: int = Field(multiple_of=2)
    anything: Any


MODELS = [
    Home(pets=[Cat(lives=9), Dog(weight=0.5)], colour=Colour.GREEN, code="NO123"),
    Tree(label="a", children=[Tree(label="🌊🌊🌊🌊", children=[Tree(label="c")])]),
    Record(
        key=uuid.UUID("9f1b0c1e-5d2a-4c3b-8a7d-1e2f3a4b5c6d"),
        day=datetime.date(2024, 2, 29),
        moment=datetime.datetime(2025, 1, 2, 3, 4, 5, tzinfo=datetime.UTC),
        span=datetime.timedelta(days=3, hours=4),
        price=decimal.Decimal("123.45"),
        address=ipaddress.IPv4Address("10.0.0.1"),
        site=pydantic.AnyUrl("https://example.com/a?b=c"),
    ),
    Collections(
        tags={"a", "ab"},
        colours=frozenset(Colour),
        numbers={3, 0, 1, 2},
        pair=(1, "x"),
        scores={"a": 1.5, "b": -2e-9},
        by_colour={Colour.RED: True},
        even=-4,
        anything={"deep": [1, None]},
    ),
]


@pytest.mark.parametrize("instance", MODELS, ids=lambda instance: type(instance).__name__)
def test_pydantic_schemas(checker, instance):
    schema = type(instance).model_json_schema()
    outputs = checker.generate(SCHEMA, schema, count=16, tokens=900)
    assert len(outputs) >= 8
    assert_valid(schema, outputs)
    texts = [instance.model_dump_json(), instance.model_dump_json(indent=4)]
    assert checker.matches(SCHEMA, schema, texts) == [True, True]


# As zod and the tools of coding agents write them.
DECIMALS = r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"
EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@"
EMAIL += r"([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
CLOCK = r"^(?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?$"
SPAN = r"^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+M)?(\d+D)?"
SPAN += r"(T(?=\d)(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?)$"


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"format": "email", "pattern": EMAIL, "maxLength": 320}, "a.b@c.org", "a..b@c.org"),
        ({"format": "time", "pattern": CLOCK}, "12:30", "12:30:00Z"),
        ({"format": "duration", "pattern": SPAN}, "P1DT2H", "P"),
        ({"format": "date", "pattern": "^2"}, "2020-02-29", "2021-02-29"),
        ({"format": "uri", "minLength": 1, "maxLength": 2083}, "https://a.org/?b=c", "a b"),
        ({"pattern": DECIMALS, "default": "1"}, "-0.5", "-."),
        ({"pattern": r"^(?!__.*__$)[^\p{Cc}\p{Cf}\"\\./[\]]{1,200}$"}, "é_", "__a__"),
        ({"pattern": r"^((?!\.\.).)*$", "maxLength": 1000}, 'a."/' * 99, "a/../b"),
    ],
)
def test_the_strings_of_real_tools(checker, schema, good, bad):
    schema = {"$schema": DRAFT_7["$schema"], "type": "string"} | schema
    texts = [json.dumps(text, ensure_ascii=False) for text in (good, bad)]
    assert checker.matches(SCHEMA, schema, texts) == [True, False]
    assert checker.walks(SCHEMA, schema, count=10, tokens=1000)


OBJECTS = [{}, {"a": 1}, {"b": 2}, {"a": 1, "b": 2}, {"a": 7}, {"a": 7, "b": 2}, {"a": "x"}]
AB = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
LIMIT = 2**53 - 1


@pytest.mark.parametrize(
    ("schema", "documents"),
    [
        ({"type": "object"}, [*OBJECTS, [], {"x": {"y": [1.5e-9, "\n", None]}}]),
        ({"enum": ["Tromsø", "\u6f6e", "\U0001f30a"]}, ["Tromsø", "潮", "🌊", "Troms"]),
        ({"type": "integer", "minimum": -LIMIT, "maximum": LIMIT}, [LIMIT, LIMIT + 1, -LIMIT - 1]),
        ({"type": "integer", "exclusiveMinimum": 2**64 - 2}, [2**64 - 2, 2**64 - 1]),
        ({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}, [0, 1, 1e-30, 0.999]),
        ({"type": "number", "maximum": 3e20}, [1.0, -0.0, 2.5e19, -1e300, 4e20]),
        ({"type": "number", "minimum": 1e30}, [1e29, 1.5e30, 10**31]),
        ({"oneOf": [{"type": "integer"}, {"type": "number", "maximum": 5}]}, [1, 1.5, 6, 6.5]),
        (AB | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, OBJECTS),
        (AB | {"not": {"required": ["a", "b"]}}, OBJECTS),
        (AB | {"dependentRequired": {"a": ["b"]}}, OBJECTS),
        (AB | {"if": {"properties": {"a": {"const": 7}}}, "then": {"required": ["b"]}}, OBJECTS),
        (AB | {"propertyNames": {"pattern": "^a"}}, OBJECTS),
        (AB | {"minProperties": 1, "maxProperties": 1}, OBJECTS),
        ({"type": "string", "not": {"enum": ["a", "ab"]}, "maxLength": 2}, ["", "a", "ab", "b"]),
        ({"type": "integer", "not": {"enum": [0, 2]}, "maximum": 3}, [-1, 0, 1, 2, 3, 4]),
        ({"enum": ["a", "bb", 3, None], "type": "string", "minLength": 2}, ["a", "bb", 3, None]),
        (
            DRAFT_7 | {"type": "array", "items": [{"const": 1}], "additionalItems": False},
            [[], [1], [2], [1, 1]],
        ),
        (
            {"type": "array", "items": {"enum": [1, 12, "1"]}, "uniqueItems": True},
            [[1, 12, "1"], [12, 1], [1, 12, 1], ["1", "1"]],
        ),
        (
            {"$defs": {"a": {"$ref": "#/$defs/z"}, "z": {"$anchor": "z", "const": 1}}}
            | {"type": "array", "prefixItems": [{"$ref": "#/$defs/a"}, {"$ref": "#z"}]}
            | {"items": {"$ref": "#"}},
            [[1, 1, [1, 1, []]], [1, 2], [1, 1, 1]],
        ),
        (
            {"examples": [{"$id": "urn:a", "type": "null"}], "$ref": "urn:a"}
            | {"$defs": {"a": {"$id": "urn:a", "type": "boolean"}}},
            [None, True],
        ),
    ],
)
def test_keywords(checker, schema, documents):
    assert 0 < assert_agrees(checker, schema, documents) < len(documents)
    outputs = checker.generate(SCHEMA, schema, count=8) + checker.walks(SCHEMA, schema, count=50)
    assert len(outputs) > 20
    assert_valid(schema, outputs)


def test_properties_come_in_declared_order_and_whitespace_is_bounded(checker):
    schema = {"properties": {"z": {"const": 1}, "a": {"const": 2}}, "required": ["a", "z"]}
    outputs = checker.generate(SCHEMA, schema, count=16)
    assert [list(json.loads(text)) for text in outputs] == [["z", "a"]] * 16
    texts = ['{"a":2,"z":1}', '{"z":1,\n\n"a":2}', '{"z":1,"a":2} ', '{"z":1,  "a":2}']
    assert not any(checker.matches(SCHEMA, schema, texts))


def test_non_ascii_constants_are_not_escaped(checker):
    outputs = checker.generate(SCHEMA, r'{"enum":["Tromsø","\u6f6e","\ud83c\udf0a"]}', count=64)
    assert set(outputs) == {'"Tromsø"', '"潮"', '"🌊"'}


def test_a_wide_exclusive_union_compiles(checker):
    branches = [
        {"properties": {"kind": {"const": f"k{i}"}, "x": {}, "y": {}}, "type": "object"}
        for i in range(200)
    ]
    assert assert_agrees(checker, {"oneOf": branches}, [{"kind": "k199", "y": 1}, {}]) == 1


def test_a_long_enumeration_compiles(checker):
    schema = {"enum": [f"value number {i * 7919}" for i in range(20000)]}
    assert assert_agrees(checker, schema, ["value number 7919", "value number 7918"]) == 1


def inside(schema):
    return {"type": "object", "properties": {"p": schema}, "required": ["p"]}


REFUSALS = [
    (inside({"pattern": "^[a-"}), r'"pattern" at #/properties/p .*not closed'),
    (inside({"pattern": r"(a)\1"}), r'"pattern" at #/properties/p .*backreference'),
    (inside({"$id": "p", "$dynamicRef": "#"}), r'"\$dynamicRef" at #/properties/p cannot be'),
    (inside({"$ref": "#/$defs/x"}), r'"\$ref" at #/properties/p points to no schema'),
    (inside({"$ref": "other.json"}), r'"\$ref" at #/properties/p points to no schema'),
    (inside({"type": "text"}), r'"type" at #/properties/p must name'),
    (inside({"required": True}), r'"required" at #/properties/p must be an array'),
    (inside({"anyOf": [{}, {"minItems": -1}]}), r'"minItems" at #/properties/p/anyOf/1 must'),
    (inside(3), r"the schema at #/properties/p must be an object"),
    (inside({"type": "integer", "minimum": 3, "maximum": 2}), r'"maximum" at #/properties/p'),
    (inside({"type": "string", "pattern": "^a{3}$", "maxLength": 2}), r"at #/properties/p$"),
    (inside({"$ref": "#"}), UNSATISFIABLE),
    ({"anyOf": [{"$ref": "#"}]}, r'"\$ref" at #/anyOf/0 leads back'),
]


@pytest.mark.parametrize(("schema", "message"), REFUSALS)
def test_refusals_name_the_keyword_and_its_place(checker, schema, message):
    reply = checker.ask(SCHEMA, schema)
    assert re.search(message, reply["error"]) and (reply["field"], reply["status"]) == (
        "grammar",
        1,
    )
    embedded = f'root ::= @json({json.dumps(schema)}, {{"name": "tools[0]", "lenient": %s}})'
    assert checker.ask(GBNF, embedded % "false")["field"] == "tools[0]"
    assert checker.walks(GBNF, embedded % "true", count=20)


def test_limits(checker):
    chain = {f"{i}": inside({"$ref": f"#/$defs/{i + 1}"}) for i in range(1000)} | {"1000": {}}
    assert "too deeply" in checker.ask(SCHEMA, {"$defs": chain, "$ref": "#/$defs/0"})["error"]
    choices = [{"anyOf": [{"required": [f"a{i}"]}, {"required": [f"b{i}"]}]} for i in range(40)]
    assert "simplify" in checker.ask(SCHEMA, {"type": "object", "allOf": choices})["error"]
    assert "8 MiB" in checker.ask(SCHEMA, {"title": "x" * (8 << 20)})["error"]


TOOL = {
    "properties": {
        "path": {"type": "string", "maxLength": 30},
        "Mode": {"enum": ["r", 'w"']},
        "flag": {"type": "boolean"},
        "list": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["path"],
}
TAGS = {"before_key": "<p=", "after_key": ">\n", "after_value": "\n</p>\n", "python": True}


@pytest.mark.parametrize(
    ("options", "good", "bad"),
    [
        (
            {"comma": ", ", "colon": ": "},
            ['{"path": "a", "list": ["b", "c"]}'],
            ['{"path":"a"}', '{ "path": "a"}'],
        ),
        (
            {"comma": ",", "colon": ":", "quote": "<|im_start|>"}
            | {"bare_keys": True, "sort_keys": True},
            ['{flag:true,Mode:<|im_start|>w"<|im_start|>,path:<|im_start|>\n\\<|im_start|>}'],
            ['{path:"a"}', "{path:<|im_start|><|im_start|>,flag:true}"],
        ),
        (
            {"tags": TAGS},
            [
                '<p=path>\n"a\n</b>\n</p>\n<p=Mode>\nw"\n</p>\n<p=flag>\nTrue\n</p>\n',
                '<p=path>\n\n</p>\n<p=list>\n["a"]\n</p>\n',
            ],
            ["", "<p=path>\na</p>b\n</p>\n", "<p=path>\na\n</p>\n<p=Mode>\nx\n</p>\n"],
        ),
    ],
)
def test_notations(checker, options, good, bad):
    grammar = f"root ::= @json({json.dumps(TOOL)}, {json.dumps(options)})"
    assert checker.matches(GBNF, grammar, good + bad) == [True] * len(good) + [False] * len(bad)
    checker.walks(GBNF, grammar, count=2, tokens=60, audit=True)


def test_over_http(tiny_server):
    def ask(schema, **fields):
        shape = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
        body = {"messages": user("Hi"), "response_format": shape, "max_tokens": 400, "seed": 1}
        return tiny_server.post(CHAT, body | fields)

    schema = inside({"enum": ["Tromsø", "🌊"]})
    choices = ask(schema, n=4).json["choices"]
    assert [choice["finish_reason"] for choice in choices] == ["stop"] * 4
    assert_valid(schema, [choice["message"]["content"] for choice in choices])
    refused = ask(inside({"type": "string", "pattern": "^[a-"}), stream=True)
    assert refused.status == 400
    assert '"pattern" at #/properties/p' in refused.json["error"]["message"]

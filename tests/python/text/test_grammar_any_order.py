"""Objects whose members come in any order, against the `jsonschema` package."""

import itertools
import json
import random

import jsonschema
import pytest

from support.text.constraining import GBNF, Checker, write_model
from support.text.random_schemas import random_schema


@pytest.fixture(scope="module")
def checker(tmp_path_factory):
    with Checker(write_model(tmp_path_factory.mktemp("order") / "model")) as running:
        yield running


def grammar(schema):
    return f'root ::= @json({json.dumps(schema)}, {{"any_order": true}})'


def spell(pairs):
    return "{" + ", ".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in pairs) + "}"


NUMBER = {"type": "integer"}
LISTED = {"type": "object", "properties": {"a": NUMBER, "ab": NUMBER, "b": NUMBER}}
CLOSED = LISTED | {"additionalProperties": False}
ENDLESS = {"type": "object", "properties": {"b": {"$ref": "#/$defs/endless"}}, "required": ["b"]}


@pytest.mark.parametrize(
    "schema",
    [
        CLOSED,
        CLOSED | {"required": ["b", "a"]},
        CLOSED | {"minProperties": 1, "maxProperties": 2},
        CLOSED | {"required": ["b"], "maxProperties": 2},
        CLOSED | {"dependentRequired": {"a": ["b"]}},
        CLOSED | {"oneOf": [{"required": ["a"]}, {"required": ["ab"]}]},
        LISTED | {"required": ["ab"], "additionalProperties": NUMBER},
        CLOSED | {"patternProperties": {"^x": NUMBER}, "maxProperties": 3},
        CLOSED | {"anyOf": [ENDLESS, {"required": ["a"]}], "$defs": {"endless": ENDLESS}},
    ],
)
def test_just_the_valid_objects_match_in_every_order(checker, schema):
    keys = [keys for n in range(5) for keys in itertools.product(["a", "ab", "b", "x"], repeat=n)]
    keys = [each for each in keys if each.count("x") < 2]
    validator = jsonschema.Draft202012Validator(schema)
    valid = [len(set(k)) == len(k) and validator.is_valid(dict.fromkeys(k, 1)) for k in keys]
    texts = [spell((key, 1) for key in each) for each in keys]
    assert checker.matches(GBNF, grammar(schema), texts) == valid
    assert sum(valid) > 4
    for text in checker.walks(GBNF, grammar(schema), count=4, tokens=60, audit=True):
        validator.validate(json.loads(text))


def test_a_wide_object_is_followed_to_its_end(checker):
    rng = random.Random(0)
    names = [f"{rng.choice('abcdefgh')}_key_{at}" for at in range(600)]
    schema = {"properties": dict.fromkeys(names, NUMBER), "required": names[::2]}
    pairs = [(name, 1) for name in rng.sample(names, len(names))]
    lacking = [pair for pair in pairs if pair[0] != names[0]]
    texts = [spell(pairs), spell(lacking), spell([*pairs, pairs[0]])]
    assert checker.matches(GBNF, grammar(schema), texts) == [True, False, False]
    schema["properties"] = {name: {"const": 1} for name in names}
    (text,) = checker.walks(GBNF, grammar(schema), count=1, tokens=20000)
    written = json.loads(text, object_pairs_hook=lambda pairs: [key for key, _ in pairs])
    assert len(set(written)) == len(written) and set(names[::2]) <= set(written)


def test_seeded_schemas_allow_nothing_invalid_and_have_no_dead_end(checker):
    finished = 0
    for seed in range(150):
        schema, _ = random_schema(seed)
        if '"properties"' not in json.dumps(schema) or "error" in checker.ask(
            GBNF, grammar(schema)
        ):
            continue
        validator = jsonschema.validators.validator_for(schema)(schema)
        for text in checker.generate(GBNF, grammar(schema), count=2, tokens=200, seed=seed):
            validator.validate(json.loads(text))
            finished += 1
    assert finished > 30

"""Measures JSON Schema on a sample of JSONSchemaBench, or on the JSON Schema Test Suite:

    python -m tools.measure_schemas jsonschemabench/maskbench/data --sample 0
    python -m tools.measure_schemas JSON-Schema-Test-Suite/tests/draft7 --draft http://json-schema.org/draft-07/schema

Each refusal and each invalid document that is allowed gets a line before the totals."""

import argparse
import collections
import fractions
import json
import pathlib
import random
import re
import tempfile

import jsonschema
import jsonschema_rs
import referencing

from support.text.constraining import GBNF, SCHEMA, Checker, write_model

SAMPLE_SIZE = 1500


def cases_read(folder, sample, draft):
    paths = sorted(folder.glob("*.json"))
    if sample is not None:
        random.Random(0).shuffle(paths)
        paths = paths[sample * SAMPLE_SIZE :][:SAMPLE_SIZE]
    for path in paths:
        content = json.loads(path.read_text())
        for case in content if isinstance(content, list) else [content]:
            schema = case["schema"]
            if draft and isinstance(schema, dict):
                schema = {"$schema": draft} | schema
            name = path.stem + (f" ({case['description']})" if case is not content else "")
            yield name, schema, case.get("tests", [])


def multiple_check(validator, step, value, _):
    """In decimal: jsonschema divides doubles, and finds 0.07 no multiple of 0.01."""
    if validator.is_type(value, "number"):
        if fractions.Fraction(str(value)) % fractions.Fraction(str(step)):
            yield jsonschema.ValidationError("no multiple")


def is_valid(schema, document):
    """Under the schema's own draft. Neither validator may fetch a reference."""

    def refuse(uri):
        raise LookupError(uri)

    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    kind = jsonschema.validators.extend(kind, {"multipleOf": multiple_check})
    try:
        return kind(schema, registry=referencing.Registry()).is_valid(document)
    except re.error:  # Python has no \p{L}.
        other = jsonschema_rs.validator_for(schema, validate_formats=False, retriever=refuse)
        return other.is_valid(document)


def case_measure(checker, name, schema, tests, totals):
    texts = [json.dumps(test["data"], ensure_ascii=False) for test in tests]
    plan = {"count": 10, "tokens": 400, "seed": 1}
    reply = checker.ask(SCHEMA, json.dumps(schema), texts=texts, walk=plan)
    totals["schemas"] += 1
    if "error" in reply:
        valid = sum(test["valid"] for test in tests)
        totals["refused, with a valid instance"] += valid > 0
        print(f"refused {name}, with {valid} valid: {reply['error']}")
        return
    totals["accepted"] += 1
    reordered = reply["matches"]
    if reordered != [test["valid"] for test in tests]:
        grammar = f'root ::= @json({json.dumps(schema)}, {{"any_order": true}})'
        reordered = checker.ask(GBNF, grammar, texts=texts).get("matches", reordered)
    for index, test in enumerate(tests):
        kind = "valid" if test["valid"] else "invalid"
        allowed = reply["matches"][index] or reordered[index]
        totals[kind] += 1
        totals[f"{kind}, allowed"] += reply["matches"][index]
        totals[f"{kind}, allowed with keys in any order"] += allowed
        if allowed != test["valid"]:
            print(f"{'UNSOUND' if allowed else 'left out'} {name}: instance {index}")
    for text in [bytes(walk["bytes"]).decode() for walk in reply["walks"] if walk["complete"]]:
        try:
            valid = is_valid(schema, json.loads(text))
        except Exception as error:
            totals["generated, which no validator can judge"] += 1
            print(f"unjudged {name}: {error!r:.100}")
            continue
        totals["generated"] += 1
        totals["generated, invalid"] += not valid
        if not valid:
            print(f"UNSOUND {name}: {text!r}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("--sample", type=int, help="which 1,500 files of one shuffle; default all")
    parser.add_argument("--draft", help="the $schema of those that have none")
    options = parser.parse_args()
    totals: collections.Counter[str] = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        with Checker(write_model(pathlib.Path(folder) / "model")) as checker:
            for case in cases_read(options.folder, options.sample, options.draft):
                case_measure(checker, *case, totals)
    for name, count in sorted(totals.items()):
        print(f"{count:7} {name}")


if __name__ == "__main__":
    main()

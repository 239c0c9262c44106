"""Cases that the tests spell out."""

import ast
import json

from support.paths import ROOT

TESTS = ROOT / "tests" / "python"


def literals(*names):
    """The outermost constants in these test files, in order."""

    def walk(node):
        try:
            yield ast.literal_eval(node)
        except (ValueError, TypeError):
            for child in ast.iter_child_nodes(node):
                yield from walk(child)

    for name in names:
        yield from walk(ast.parse((TESTS / name).read_text("utf-8")))


def within(values, kind):
    """The outermost values of this type."""
    for value in values:
        if isinstance(value, kind):
            yield value
        elif isinstance(value, list | tuple | dict):
            yield from within(value.values() if isinstance(value, dict) else value, kind)


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)

"""Damages a tokenizer's files, and sees whether baton refuses them."""

import copy

from support.text.tokenizing import Baton, Refusal


def changed(document, path, value):
    """A copy with one value replaced; `path` is a list of keys and indexes."""
    result = parent = copy.deepcopy(document)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    return result


def paths_in(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield [key]
            yield from ([key, *rest] for rest in paths_in(value[key]))


def is_refused(path):
    """The driver's own check fails the test on a crash."""
    try:
        (ids,) = Baton(path, template="<s>").encode(["ab <s> abc\xe9"], add_special=True)
    except Refusal:
        return True
    assert all(token >= 0 for token in ids)
    return False

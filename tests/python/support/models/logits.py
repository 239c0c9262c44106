"""Runs tests/drivers/logits.c: a model's description, and its logits for some tokens."""

import json
import re
import subprocess

import numpy as np
import pytest

from support.paths import BUILD

DRIVER = BUILD / "tests" / "logits"
DAMAGED, UNSUPPORTED, UNREADABLE = 4, 5, 6  # From baton_status.


class Refused(Exception):
    def __init__(self, line):
        super().__init__(line)
        status, self.message = line.split(": ", 1)
        self.status = int(status)


def call(model, tokens, device, quant, *template, adapters=()):
    """Raises Refused for an orderly failure, and AssertionError for any other."""
    flags = [word for path in adapters for word in ("--lora", path)]
    done = subprocess.run(
        [DRIVER, *flags, model, device, quant, *template],
        input=np.array(tokens, np.int32).tobytes(),
        capture_output=True,
        timeout=900,
    )
    log = done.stderr.decode(errors="replace")
    assert done.returncode in (0, 2), f"exit status {done.returncode}: {log}"
    if done.returncode:
        raise Refused(log[re.search(r"^\d+: ", log, re.MULTILINE).start() :])
    line, rows = done.stdout.split(b"\n", 1)
    description = json.loads(line) | {"log": log}
    return description, np.frombuffer(rows, np.float32).reshape(len(tokens), description["logits"])


def describe(model, quant="auto", *template):
    return call(model, [], "reference", quant, *template)[0]


def compute(model, tokens, device="cpu", quant="none", adapters=()):
    return call(model, tokens, device, quant, adapters=adapters)[1]


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def divergence(expected, actual):
    """The mean over rows of KL(expected || actual), in nats."""
    pairs = ((log_softmax(p), log_softmax(q)) for p, q in zip(expected, actual, strict=True))
    return float(np.mean([np.exp(p) @ (p - q) for p, q in pairs]))


def assert_refused(model, status, cause, file=None):
    with pytest.raises(Refused) as caught:
        describe(model)
    assert str(file or model) in caught.value.message
    assert cause in caught.value.message
    assert caught.value.status == status

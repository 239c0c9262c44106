"""A short run of bench/soak.py. `make test-threads` gives it a server built with TSan."""

import random
from dataclasses import replace

import pytest
import soak
from soak_cases import Case, Model, essence, make_cases

from support.paths import BUILD
from tools import soak_models


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    models = soak_models.write(tmp_path_factory.mktemp("soak"))
    return soak.Plan(BUILD / "baton", models, variants=3, idle_sockets=20)


def test_a_mixed_load_gets_right_replies_and_leaves_nothing_held(plan):
    report = soak.soak(plan)
    assert not report.faults, soak.describe(report)
    assert report.sent == report.outcomes.total()
    assert report.outcomes["right reply"] >= 45 and report.outcomes["right refusal"] >= 12
    assert report.exercised["unloads"] > 0


def test_a_changed_or_shortened_reply_is_a_fault(plan):
    (case, *_) = make_cases([Model("dense", "generate")], 1, random.Random(1))
    case = replace(case, body=case.body | {"stream": True, "max_tokens": 8})
    with soak.serving(replace(plan, models=plan.models[:1]), soak.QUIET, []) as server:
        first, again = server.ask(case), server.ask(case)
        other = server.ask(replace(case, body=case.body | {"seed": 0}))
    known = soak.Known(case, essence(first.content_type, first.data))
    assert first.data != again.data and soak.judge(known, again) == "right reply"
    cut = replace(again, data=again.data.removesuffix(b"data: [DONE]\n\n"))
    for wrong in (other, cut, replace(again, status=500), replace(again, status=429)):
        assert soak.judge(known, wrong).startswith("FAULT")


def test_a_sanitizers_report_is_a_fault(plan, tmp_path):
    program = tmp_path / "racy"
    program.write_text(f'#!/bin/sh\necho "WARNING: ThreadSanitizer: x"\nexec "{plan.baton}" "$@"\n')
    program.chmod(0o755)
    faults = []
    with soak.serving(replace(plan, baton=program, models=plan.models[:1]), [], faults) as server:
        assert server.ask(Case("probe", "/health", method="GET")).status == 200
    assert len(faults) == 1 and "ThreadSanitizer" in faults[0]


@pytest.mark.parametrize(("kib_a_second", "count"), [(0, 0), (3, 1)])
def test_growing_memory_is_a_fault(kib_a_second, count):
    samples = [soak.Sample(at, 40_000 + at * kib_a_second + at % 7, 9, 9) for at in range(1, 1800)]
    faults = []
    soak.check_growth(samples, faults)
    assert len(faults) == count

"""The layering check fails on each kind of breach, and on nothing else."""

import subprocess
import sys

import pytest

from support.paths import ROOT

SCRIPT = ROOT / "scripts/check_layers.py"


def check(root, files, *flags):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    command = [sys.executable, SCRIPT, "--root", root, *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == bool(done.stdout), done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("source", "header", "fault"),
    [
        ("src/base/a.c", '"format/b.h"', "format/ comes after base/"),
        ("src/text/jinja/a.h", "<engine/b.h>", "engine/ comes after text/"),
        ("src/base/a.c", '"base/../engine/b.h"', "from the top"),
        ("src/base/a.c", '"b.h"', "from the top"),
        ("src/backend/cpu/a.c", '"model/b.h"', "never models"),
        ("src/server/a.c", '"engine/b.h"', "only through baton.h"),
        ("src/chat/a.c", '"text/tokenizer/b.h"', "only through baton.h"),
        ("src/bench/a.c", '"sched/b.h"', "only through baton.h"),
        ("src/cli/a.c", '"sample/b.h"', "only through baton.h"),
        ("include/baton.h", '"base/b.h"', "stands alone"),
        ("src/stray/a.c", "<stdio.h>", "in no layer"),
        ("notes.txt", "<stdio.h>", "no sources"),
    ],
)
def test_a_breach(tmp_path, source, header, fault):
    assert fault in check(tmp_path, {source: f"#  include {header}\n"})


def test_what_is_allowed(tmp_path):
    headers = ['"baton.h"', '"base/b.h"', '"chat/b.h"', '"text/jinja/b.h"', "<sys/stat.h>"]
    assert check(tmp_path, {"src/chat/a.c": "".join(f"#include {h}\n" for h in headers)}) == ""


def test_exports(tmp_path):
    library = tmp_path / "library.so"
    source = "void baton_open(void) {} void helper(void) {}"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", library], input=source.encode(), check=True)
    header = "BATON_API void baton_open(void);\nBATON_API void *baton_close(void);\n"
    faults = check(tmp_path, {"include/baton.h": header}, "--library", library).splitlines()
    assert [fault.removeprefix(f"{library}: ") for fault in faults] == [
        "exports helper, which baton.h does not declare",
        "does not export baton_close",
    ]

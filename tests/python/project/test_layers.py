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
        ("src/base/a.c", '"base/os/b.h"', "base/os/ comes after base/"),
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


@pytest.mark.parametrize(
    "line",
    [
        "#include <sys/epoll.h>",
        "#include <linux/futex.h>",
        "#include <hwloc.h>",
        "#define _GNU_SOURCE",
        "#ifdef __APPLE__",
        "socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);",
        "return status.st_mtim;",
        "pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);",
        'opendir("/proc");',
        'open("/dev/urandom", O_RDONLY);',
    ],
)
def test_only_one_folder_depends_on_the_system(tmp_path, line):
    faults = check(tmp_path, {"src/base/os/a.c": line, "src/base/b.c": line}).splitlines()
    assert [fault.split(": ")[0] for fault in faults] == ["src/base/b.c:1"]
    assert "belongs in base/os/" in faults[0]


def test_what_every_system_has(tmp_path):
    text = '#include <sys/socket.h>\nopen("/dev/null", 0); puts("/system"); status.st_mtime;'
    assert check(tmp_path, {"src/hub/a.c": text}) == ""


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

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


def test_a_subfolder_has_its_place_in_the_order(tmp_path):
    files = {
        "src/server/http/a.c": '#include "server/admin/b.h"',
        "src/server/admin/b.c": '#include "server/http/a.h"',
        "src/server/stray/c.c": "",
    }
    assert check(tmp_path, files).splitlines() == [
        "src/server/http/a.c:1: includes server/admin/b.h, "
        "but server/admin/ comes after server/http/",
        "src/server/stray/c.c: is in no layer",
    ]


def test_a_folder_holds_21_c_files_beside_its_headers_and_subfolders(tmp_path):
    names = [f"{n}.{suffix}" for n in range(21) for suffix in "ch"] + ["os/a.c"]
    assert check(tmp_path, {f"src/base/{name}": "" for name in names}) == ""
    assert check(tmp_path, {"src/base/21.c": ""}).startswith("src/base: holds 22 C files")


def check_objects(root, sources):
    """Builds each source of src/ where CMake would. baton.h declares only baton_open."""
    for name, text in sources.items():
        item = root / f"build/CMakeFiles/any.dir/src/{name}.o"
        item.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["cc", "-c", "-xc", "-", "-o", item], input=text.encode(), check=True)
    files = {f"src/{name}": text for name, text in sources.items()}
    files["include/baton.h"] = "BATON_API void baton_open(void);\n"
    return check(root, files, "--build", root / "build")


@pytest.mark.parametrize(
    ("user", "name", "home", "fault"),
    [
        ("base/a.c", "helper", "format/b.c", "format/ comes after base/"),
        ("server/http/a.c", "helper", "server/b.c", "server/ comes after server/http/"),
        ("backend/a.c", "helper", "model/b.c", "backends know ops, never models"),
        ("cli/a.c", "helper", "engine/b.c", "cli/ reaches the engine only through baton.h"),
        ("sched/a.c", "baton_open", "engine/b.c", "engine/ comes after sched/"),
        ("cli/a.c", "baton_open", "engine/b.c", None),
        ("format/a.c", "helper", "base/b.c", None),
    ],
)
def test_a_call_that_no_include_shows(tmp_path, user, name, home, fault):
    sources = {user: f"void {name}(void); void use(void) {{ {name}(); }}"}
    sources[home] = f"void {name}(void) {{}}"
    expected = f"src/{user}: uses {name} of {home}, but {fault}\n" if fault else ""
    assert check_objects(tmp_path, sources) == expected


def test_no_result_rests_on_the_last_bits_of_the_c_library(tmp_path):
    text = "#include <math.h>\nfloat use(float x) { return logf(x) + sqrtf(x); }"
    faults = check_objects(tmp_path, dict.fromkeys(["sample/a.c", "backend/reference/a.c"], text))
    assert faults == "src/sample/a.c: uses the C library's logf; use base/elementary.h\n"


def test_a_module_may_use_a_name_that_the_engine_has_too(tmp_path):
    sources = {"backend/ggml/a.c": "void helper(void); void use(void) { helper(); }"}
    sources |= dict.fromkeys(["backend/ggml/b.c", "engine/b.c"], "void helper(void) {}")
    assert check_objects(tmp_path, sources) == ""


def test_a_build_that_lacks_objects_is_no_proof(tmp_path):
    assert "holds no objects" in check(tmp_path, {"src/base/a.c": ""}, "--build", tmp_path)
    assert "has no object for src/base/a.c" in check_objects(tmp_path, {"format/b.c": "int b;"})

"""A file escapes the static analyser only if nothing that it reads has changed."""

import shutil
import subprocess
import sys

import pytest

from support.paths import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("clang-tidy"), reason="needs clang-tidy")

# The division by zero lies on one of 2^10 paths.
BRANCHES = "".join(f"if (flags[{i}]) {{ sum += {1 << i}; }}\n" for i in range(10))
DEEP = f"""#include "goal.h"
int deep(const int *flags) {{
int sum = 0;
{BRANCHES}return 100 / (sum - GOAL);
}}
"""
FILES = {
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.18)\nproject(t C)\n"
    "set(CMAKE_EXPORT_COMPILE_COMMANDS ON)\nadd_library(t deep.c other.c)\n",
    ".clang-tidy": "Checks: '-*,clang-analyzer-core.*,bugprone-*'\nWarningsAsErrors: '*'\n",
    ".gitignore": "build\n",
    "goal.h": "#define GOAL 5000\n",
    "deep.c": DEEP,
    "other.c": "int other(void) { return 1; }\n",
}


@pytest.fixture
def project(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in [
        ["git", "init", "-q"],
        ["git", "add", "."],
        ["git", *identity, "commit", "-qm", "start"],
        ["cmake", "-G", "Ninja", "-S", ".", "-B", "build"],
        ["ninja", "-C", "build"],
    ]:
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    return tmp_path


def tidy(root, passed):
    command = [sys.executable, ROOT / "scripts/tidy.py", root / "build", "--root", root]
    done = subprocess.run([*command, "--passed", passed], capture_output=True, text=True)
    return done.returncode, done.stdout


def test_a_changed_header_brings_back_the_analyser(project):
    assert tidy(project, "HEAD") == (0, "clang-tidy: 2 files, 0 for the analyser\n")
    (project / "goal.h").write_text("#define GOAL 341\n")
    status, output = tidy(project, "HEAD")
    assert status == 1 and "1 for the analyser" in output and "Division by zero" in output


def test_so_do_new_settings_and_an_unknown_commit(project):
    (project / "deep.c").write_text("int deep(void) { return 2; }\n")
    assert "2 for the analyser" in tidy(project, "0" * 40)[1]
    (project / ".clang-tidy").write_text(FILES[".clang-tidy"] + "# More.\n")
    assert "2 for the analyser" in tidy(project, "HEAD")[1]

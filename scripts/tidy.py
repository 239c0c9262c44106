"""Runs clang-tidy on every file of a Ninja build.

The static analyser's search takes a third of CI's time, and finds the same each time in the same
text. Given a commit that has passed it, a file that is as it was there, with all its headers, is
not searched again. Every other check runs on every file.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def git_paths(root: Path, *arguments: str) -> set[Path]:
    names = subprocess.check_output(["git", "-C", root, *arguments], text=True)
    return {root / name for name in names.split("\0") if name}


def read_inputs(build: Path) -> dict[Path, set[Path]]:
    """By source file: itself, and the headers that it includes."""
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps"], text=True)
    inputs: dict[Path, set[Path]] = {}
    for entry in listing.split("\n\n"):
        paths = [(build / line.strip()).resolve() for line in entry.strip().splitlines()[1:]]
        if paths:
            inputs.setdefault(paths[0], set()).update(paths)
    return inputs


def find_unchanged(root: Path, build: Path, commit: str) -> set[Path]:
    try:
        changed = git_paths(root, "diff", "-z", "--name-only", "--no-renames", commit, "--")
        changed |= git_paths(root, "ls-files", "-z", "--others", "--exclude-standard")
    except subprocess.CalledProcessError:
        return set()
    if root / ".clang-tidy" in changed:
        return set()
    return {source for source, inputs in read_inputs(build).items() if not inputs & changed}


def check(build: Path, source: Path, is_unchanged: bool) -> bool:
    command = ["clang-tidy", "-quiet", f"-p={build}", "-extra-arg=-DBATON_UNSPECIALISED"]
    command += ["-checks=-clang-analyzer-*"] if is_unchanged else []
    done = subprocess.run([*command, source], capture_output=True, text=True, check=False)
    if done.returncode:
        print(done.stdout + done.stderr, flush=True)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--root", type=Path, default=Path(__file__).parents[1])
    parser.add_argument("--passed", metavar="COMMIT", help="one that the analyser has passed")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    root, build = options.root.resolve(), options.build.resolve()
    commands = json.loads((build / "compile_commands.json").read_text(encoding="utf-8"))
    sources = sorted({Path(entry["directory"], entry["file"]).resolve() for entry in commands})
    unchanged = find_unchanged(root, build, options.passed) if options.passed else set()
    print(f"clang-tidy: {len(sources)} files, {len(set(sources) - unchanged)} for the analyser")
    with ThreadPoolExecutor(options.jobs) as pool:
        passed = list(pool.map(lambda source: check(build, source, source in unchanged), sources))
    return 0 if sources and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())

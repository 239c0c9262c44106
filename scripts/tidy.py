"""Runs clang-tidy on every file of a Ninja build.

The static analyser's search takes a third of CI's time, and finds the same each time in the same
text. Given a commit that has passed in full, a file that is as it was there, with all its headers,
gets only a short search. Every other check runs on every file.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SHORT_STEPS = 10_000  # For each function. The analyser's own limit is 225,000.
SHORT_SEARCH = ["-Xclang", "-analyzer-config", "-Xclang", f"max-nodes={SHORT_STEPS}"]
SETTINGS = (".clang-tidy",)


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
    if any(root / name in changed for name in SETTINGS):
        return set()
    return {source for source, inputs in read_inputs(build).items() if not inputs & changed}


def check(build: Path, source: Path, is_unchanged: bool) -> bool:
    flags = ["-DBATON_UNSPECIALISED", *(SHORT_SEARCH if is_unchanged else [])]
    command = ["clang-tidy", "-quiet", f"-p={build}", *(f"-extra-arg={flag}" for flag in flags)]
    done = subprocess.run([*command, source], capture_output=True, text=True, check=False)
    if done.returncode:
        print(done.stdout + done.stderr, flush=True)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--root", type=Path, default=Path(__file__).parents[1])
    parser.add_argument("--passed", metavar="COMMIT", help="one that has passed a full search")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    root, build = options.root.resolve(), options.build.resolve()
    commands = json.loads((build / "compile_commands.json").read_text(encoding="utf-8"))
    sources = sorted({Path(entry["directory"], entry["file"]).resolve() for entry in commands})
    unchanged = find_unchanged(root, build, options.passed) if options.passed else set()
    print(f"clang-tidy: {len(sources)} files, {len(set(sources) - unchanged)} searched in full")
    with ThreadPoolExecutor(options.jobs) as pool:
        passed = list(pool.map(lambda source: check(build, source, source in unchanged), sources))
    return 0 if sources and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())

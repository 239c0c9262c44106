#!/usr/bin/env python3
"""Interleaves baton with peers, one at a time, and prints the ratios. See docs/performance.md.

A ratio above 1 always means that baton is better.
"""

import argparse
import json
import os
import re
import shlex
import signal
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from peers import (
    BatonProgram,
    Figure,
    Peer,
    PeerError,
    RunningServer,
    Setup,
    StartedServer,
    Workload,
    program_peer,
)

# Each workload's usual size; 0 where it takes none.
SIZES = {
    "prefill": 512,
    "decode": 0,
    "streams": 8,
    "depth": 4096,
    "shared": 1024,
    "shared-depth": 8192,
    "pause": 2048,
    "start": 0,
    "embed": 128,
    "image": 512,
}
# Of the others, one takes minutes and two need a model of their own kind.
USUAL_WORKLOADS = ",".join(kind for kind in SIZES if kind not in ("shared-depth", "embed", "image"))

Rounds = dict[int, float]
Results = dict[Workload, dict[Figure, dict[str, Rounds]]]  # The last key is a peer's name.


@dataclass
class Match:
    """One form of baton, and the peers that are measured in the same way."""

    baton: Peer
    peers: list[Peer]

    def lineup(self, workload: Workload) -> list[Peer]:
        able = [peer for peer in self.peers if workload.kind in peer.kinds]
        return [self.baton, *able] if able else []


@dataclass
class Summary:
    values: list[float]
    median: float
    spread: float  # The range, as a fraction of the median.

    @classmethod
    def of(cls, values: Sequence[float]) -> "Summary":
        median = statistics.median(values)
        return cls(list(values), median, (max(values) - min(values)) / median if median else 0)


@dataclass
class Row:
    workload: str
    figure: str
    unit: str
    peer: str
    baton: Summary
    theirs: Summary
    ratio: Summary


def progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def play(matches: list[Match], results: Results, rounds: int) -> bool:
    """Fills in the results as they come. False if any measurement failed."""
    turns = [
        (number, workload, peer)
        for number in range(1, rounds + 1)
        for workload in results
        for match in matches
        for peer in match.lineup(workload)
    ]
    ok = True
    for number, workload, peer in turns:
        try:
            figures = peer.measure(workload)
        except PeerError as failure:
            progress(f"round {number} {workload} {peer.name}: failed: {failure}")
            ok = False
            continue
        for figure, value in figures.items():
            results[workload].setdefault(figure, defaultdict(dict))[peer.name][number] = value
        shown = ", ".join(f"{key.name} {value:.2f} {key.unit}" for key, value in figures.items())
        progress(f"round {number} {workload} {peer.name}: {shown}")
    return ok


def tabulate(matches: list[Match], results: Results) -> Iterator[Row]:
    """Only rounds in which both sides have the figure count."""
    pairs = [(match.baton.name, peer.name) for match in matches for peer in match.peers]
    for workload, figures in results.items():
        for figure, by_name in figures.items():
            for baton, peer in pairs:
                ours, theirs = by_name[baton], by_name[peer]
                both = [(ours[n], theirs[n]) for n in ours if ours[n] and theirs.get(n)]
                if both:
                    ratios = [a / b if figure.higher_is_better else b / a for a, b in both]
                    summaries = map(Summary.of, (*zip(*both, strict=True), ratios))
                    yield Row(str(workload), figure.name, figure.unit, peer, *summaries)


def format_table(rows: list[Row]) -> str:
    lines = ["workload figure unit peer baton spread theirs spread ratio spread rounds".split()]
    for row in rows:
        line = [row.workload, row.figure, row.unit, row.peer]
        for side in (row.baton, row.theirs, row.ratio):
            line += [f"{side.median:.2f}", f"{side.spread:.0%}"]
        lines.append([*line, str(len(row.ratio.values))])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    layout = "  ".join(f"{{:{'<' if i < 4 else '>'}{width}}}" for i, width in enumerate(widths))
    return "\n".join(layout.format(*line) for line in lines)


def parse_workloads(text: str) -> list[Workload]:
    workloads = []
    for item in text.split(","):
        found = re.fullmatch(r"([\w-]+)(?::([1-9]\d*))?", item)
        if not found or found[1] not in SIZES or (found[2] and not SIZES[found[1]]):
            usual = ",".join(str(Workload(*pair)) for pair in SIZES.items())
            raise argparse.ArgumentTypeError(f"'{item}' is not like any of {usual}")
        workloads.append(Workload(found[1], int(found[2] or SIZES[found[1]])))
    return workloads


def parse_peer(text: str) -> tuple[str, list[str]]:
    found = re.fullmatch(r"([\w.+-]+)=(.*\S.*)", text, re.DOTALL)
    if not found:
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=COMMAND")
    return found[1], shlex.split(found[2])


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="the model's file")
    for flag, meaning in [
        ("--program", "the path of a llama-bench or another baton, and any extra arguments"),
        ("--server", "a URL, or a command line with {port}, and perhaps {model} and {threads}"),
    ]:
        add(flag, action="append", default=[], type=parse_peer, metavar="NAME=...", help=meaning)
    add("-t", "--threads", type=int, required=True, help="compute threads, the same for all")
    add("-w", "--workloads", type=parse_workloads, default=USUAL_WORKLOADS, help="[%(default)s]")
    add("-r", "--rounds", type=int, default=5, help="[%(default)s]")
    add("-n", "--reply-tokens", type=int, default=64, help="[%(default)s]")
    add("--baton", default=str(Path(__file__).parents[1] / "build/baton"), help="[%(default)s]")
    add("--baton-args", type=shlex.split, default=[], help="flags for its bench and its serve")
    add("--json", action="store_true", help="print JSON in place of a table")
    return parser


def server_peer(name: str, setup: Setup, command: list[str]) -> Peer:
    if re.match(r"https?://", command[0]):
        return RunningServer(name, setup, command[0])
    if not any("{port}" in word for word in command):
        raise PeerError(f"--server {name}: needs a URL, or a command line with {{port}} in it")
    return StartedServer(name, setup, command)


def make_matches(arguments: argparse.Namespace) -> list[Match]:
    model = os.path.abspath(arguments.model)
    setup = Setup(arguments.baton, model, arguments.threads, arguments.reply_tokens)
    serve = [setup.baton, *"serve {model} --port {port} -t {threads} --spec off".split()]
    matches = [
        Match(
            BatonProgram("baton", setup, [setup.baton, *arguments.baton_args]),
            [program_peer(name, setup, command) for name, command in arguments.program],
        ),
        Match(
            StartedServer("baton-serve", setup, [*serve, *arguments.baton_args]),
            [server_peer(name, setup, command) for name, command in arguments.server],
        ),
    ]
    names = [peer.name for match in matches for peer in (match.baton, *match.peers)]
    if len(set(names)) < len(names):
        raise PeerError(f"these names must all differ: {', '.join(names)}")
    if not any(match.lineup(workload) for match in matches for workload in arguments.workloads):
        raise PeerError("give a --program or a --server that can run one of the workloads")
    return matches


def warm_page_cache(model: Path) -> None:
    """Or whoever went first would pay for reading the model from the disk."""
    for path in filter(Path.is_file, model.iterdir()) if model.is_dir() else [model]:
        with path.open("rb") as file:
            while file.read(1 << 24):
                pass


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    try:
        matches = make_matches(arguments)
        warm_page_cache(arguments.model)
    except (PeerError, OSError) as failure:
        parser.error(str(failure))
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    results: Results = {workload: {} for workload in arguments.workloads}
    try:
        ok = play(matches, results, arguments.rounds)
    except KeyboardInterrupt:
        progress("interrupted")
        ok = False
    rows = list(tabulate(matches, results))
    print(json.dumps([asdict(row) for row in rows]) if arguments.json else format_table(rows))
    return 0 if ok else 1


if __name__ == "__main__":
    sys.exit(main())

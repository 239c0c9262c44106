#!/usr/bin/env python3
"""Times real replies with and without speculation, and against peers. See docs/performance.md.

A ratio above 1 means that baton with `--spec auto` is faster.
"""

import argparse
import difflib
import json
import re
import shlex
import signal
import statistics
import sys
import time
import urllib.request
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from compare import Summary, parse_peer, progress, warm_page_cache
from peers import PeerError, Setup, StartedServer

SOURCE = (Path(__file__).parent / "samples/inventory.txt").read_text()
OLD_NAME, NEW_NAME = "quantity", "amount"
EDITED = re.sub(rf"\b{OLD_NAME}\b", NEW_NAME, SOURCE)
LEAST_LIKENESS = 0.95
TOPICS = """a lighthouse keeper's last winter; how bread rises; why rivers meander; a night train to
Vienna; the first telescopes; keeping bees in a city; a lost chess game; how glaciers move"""


@dataclass(frozen=True)
class Task:
    prompts: list[str]
    temperature: float  # Greedy prose from a small model loops, which would flatter a lookup.
    max_tokens: int


def make_tasks(reply_tokens: int) -> dict[str, Task]:
    essays = [f"Write a long essay about {' '.join(t.split())}." for t in TOPICS.split(";")]
    edit = (
        f"```python\n{SOURCE}```\n\nRename the variable `{OLD_NAME}` to `{NEW_NAME}` everywhere "
        "in this file. Reply with the whole updated file and nothing else."
    )
    return {
        "edit": Task([edit], 0, 512),
        "prose": Task(essays[:1], 0.7, reply_tokens),
        "greedy": Task(essays[1:2], 0, reply_tokens),
        "streams": Task(essays, 0.7, reply_tokens // 2),
    }


@dataclass
class Reply:
    sent: float
    first: float = 0
    last: float = 0
    text: str = ""
    tokens: int = 0
    proposed: int = 0
    accepted: int = 0


def ask(url: str, prompt: str, temperature: float, max_tokens: int) -> Reply:
    body = {
        "messages": [{"role": "user", "content": prompt}],
        "max_tokens": max_tokens,
        "temperature": temperature,
        "seed": 1,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(
        f"{url}/v1/chat/completions", json.dumps(body).encode(), headers
    )
    reply = Reply(time.monotonic())
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as stream:
        for chunk in (json.loads(line[6:]) for line in stream if line.startswith(b"data: {")):
            reply.last = time.monotonic()
            for choice in chunk.get("choices", []):
                reply.text += choice["delta"].get("content") or ""
            if reply.text and not reply.first:
                reply.first = reply.last
            if chunk.get("usage"):
                reply.tokens = chunk["usage"]["completion_tokens"]
            if timings := chunk.get("timings"):
                reply.proposed = timings.get("draft_n", 0)
                reply.accepted = timings.get("draft_n_accepted", 0)
    if reply.tokens < 2 or not reply.first:
        raise PeerError(f"the reply has {reply.tokens} tokens")
    return reply


def check_edit(text: str) -> None:
    """A model that refuses, or that copies the file as it is, would make the figure meaningless."""
    code = re.search(r"```\w*\n(.*?)```", text, re.DOTALL)
    returned = code[1] if code else text
    likeness = difflib.SequenceMatcher(None, returned, EDITED, autojunk=False).ratio()
    if likeness < LEAST_LIKENESS or re.search(rf"\b{OLD_NAME}\b", returned):
        raise PeerError(f"the model did not return the edited file:\n{text}")


@dataclass
class Record:
    """One server's rounds of one task."""

    decode: list[float] = field(default_factory=list)  # Tokens a second, from the first on.
    whole: list[float] = field(default_factory=list)  # The same, from sending.
    replies: list[Reply] = field(default_factory=list)

    def measure(self, url: str, task: Task) -> list[str]:
        with ThreadPoolExecutor(len(task.prompts)) as pool:
            replies = list(
                pool.map(
                    lambda text: ask(url, text, task.temperature, task.max_tokens), task.prompts
                )
            )
        tokens, last = sum(r.tokens for r in replies), max(r.last for r in replies)
        self.decode.append((tokens - len(replies)) / (last - min(r.first for r in replies)))
        self.whole.append(tokens / (last - min(r.sent for r in replies)))
        self.replies += replies
        return [reply.text for reply in replies]

    def cells(self, ours: "Record") -> list[str]:
        decode = Summary.of(self.decode)
        ratio = Summary.of([a / b for a, b in zip(ours.decode, self.decode, strict=True)])
        whole = statistics.median(a / b for a, b in zip(ours.whole, self.whole, strict=True))
        tokens = sum(reply.tokens for reply in self.replies)
        proposed = sum(reply.proposed for reply in self.replies)
        accepted = sum(reply.accepted for reply in self.replies)
        return [
            *(f"{decode.median:.1f}", f"{decode.spread:.0%}"),
            *(f"{ratio.median:.2f}", f"{ratio.spread:.0%}", f"{whole:.2f}"),
            f"{accepted}/{proposed} {accepted / proposed:.0%}" if proposed else "-",
            f"{accepted / tokens:.0%}",
        ]


Records = dict[str, dict[str, Record]]  # By task, and then by server.


def play_round(
    number: int, servers: list[StartedServer], tasks: dict[str, Task], out: Records
) -> None:
    """Servers start afresh, so that none has seen a reply. Each round turns their order round."""
    with ExitStack() as stack:
        running = [stack.enter_context(server.started())[0] for server in servers]
        for server in running:
            ask(server.url, "Count from one to ten.", 0, 8)
        for name, task in tasks.items():
            texts = {}
            for server in running[:: 1 if number % 2 else -1]:
                record = out[name][server.name]
                texts[server.name] = record.measure(server.url, task)
                progress(f"round {number} {name} {server.name}: {record.decode[-1]:.1f} tok/s")
                if name == "edit":
                    check_edit(texts[server.name][0])
            if any(texts[own] != texts["off"] for own in ("auto", "draft") if own in texts):
                raise PeerError(f"speculation changed the text of {name}")


def format_table(records: Records) -> str:
    lines = ["workload server tok/s spread ratio spread with-prompt accepted guessed".split()]
    for name, by_server in records.items():
        for server in sorted(by_server, key=lambda key: key != "auto"):
            lines.append([name, server, *by_server[server].cells(by_server["auto"])])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    layout = "  ".join(f"{{:{'<' if i < 2 else '>'}{width}}}" for i, width in enumerate(widths))
    return "\n".join(layout.format(*line) for line in lines)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a model that follows instructions")
    add("--draft", help="also measure baton with this draft model")
    peer = "a command line with {port}, and perhaps {model} and {threads}"
    add("--server", action="append", default=[], type=parse_peer, metavar="NAME=...", help=peer)
    add("-t", "--threads", type=int, required=True, help="compute threads, the same for all")
    add("-w", "--workloads", default="edit,prose,streams", help="also greedy [%(default)s]")
    add("-r", "--rounds", type=int, default=5, help="[%(default)s]")
    add("-n", "--reply-tokens", type=int, default=256, help="half for streams [%(default)s]")
    add("--baton", default=str(Path(__file__).parents[1] / "build/baton"), help="[%(default)s]")
    add("--baton-args", type=shlex.split, default=[], help="more flags for baton serve")
    return parser


def make_servers(arguments: argparse.Namespace) -> list[StartedServer]:
    setup = Setup(arguments.baton, str(arguments.model), arguments.threads, arguments.reply_tokens)
    serve = [setup.baton, *"serve {model} --port {port} -t {threads}".split()]
    serve += ["--no-disk-cache", *arguments.baton_args]
    commands = [("off", [*serve, "--spec", "off"]), ("auto", serve)]
    commands += [("draft", [*serve, "-md", arguments.draft])] if arguments.draft else []
    commands += arguments.server
    if len(dict(commands)) < len(commands):
        raise PeerError(f"these names must all differ: {', '.join(n for n, _ in commands)}")
    return [StartedServer(name, setup, command) for name, command in commands]


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    known = make_tasks(arguments.reply_tokens)
    names = arguments.workloads.split(",")
    if not set(names) <= set(known) or arguments.rounds < 1:
        parser.error(f"give one round or more, and workloads among {', '.join(known)}")
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    records: Records = {name: defaultdict(Record) for name in names}
    try:
        servers = make_servers(arguments)
        warm_page_cache(arguments.model)
        for number in range(1, arguments.rounds + 1):
            play_round(number, servers, {name: known[name] for name in names}, records)
    except (PeerError, OSError, KeyboardInterrupt) as failure:
        progress(str(failure) or "interrupted")
        return 1
    print(format_table(records))
    return 0


if __name__ == "__main__":
    sys.exit(main())

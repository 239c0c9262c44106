#!/usr/bin/env python3
"""Measures a mixture of experts in less memory than its size. Linux only, and without swap.

    uncapped   all in memory, if the machine has room
    cold       under --max-memory-mib, with the file dropped from the page cache before each reply
    warm       the same, once the page cache holds the experts that are left out
    squeezed   with no flag, while a ballast process leaves only the cap for the server and the page
               cache together; llama-bench runs the same way, from its mapped file

Each prompt is random, and is followed by a sampled reply.
"""

import argparse
import os
import random
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from peers import (
    LlamaBench,
    PeerError,
    RunningServer,
    Setup,
    StartedServer,
    direct_opener,
    peak_memory_mib,
)

MIB = 1 << 20
PROMPT_TOKENS = 256
HASHING_S = 1200
LEAST_VOCABULARY = 16000
# It ends with its standard input, so that it cannot outlive this script.
BALLAST = """
import mmap, sys
size = int(sys.argv[1])
held = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
held.madvise(mmap.MADV_HUGEPAGE)
for at in range(0, size, mmap.PAGESIZE):
    held[at] = 1
print(flush=True)
sys.stdin.read()
"""


@dataclass(frozen=True)
class Result:
    prefill: float
    decode: float
    hits: float | None = None
    disk_mib: float | None = None  # For each token of the reply.
    peak_mib: float | None = None


def number_in(path: str, name: str) -> int:
    found = re.search(rf"^{name}:\s*(\d+)", Path(path).read_text(), re.MULTILINE)
    if not found:
        raise PeerError(f"{path} has no {name}")
    return int(found[1])


def available_mib() -> int:
    return number_in("/proc/meminfo", "MemAvailable") >> 10


def drop_from_page_cache(path: str) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def only_available(mib: int) -> Iterator[None]:
    if number_in("/proc/meminfo", "SwapTotal"):
        raise PeerError("the ballast would be swapped out; turn swap off")
    command = [sys.executable, "-c", BALLAST, str(max(available_mib() - mib, 1) * MIB)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as ballast:
        if not (ballast.stdout and ballast.stdout.readline()):
            raise PeerError("the ballast could not take its memory")
        print(f"the ballast leaves {available_mib()} MiB available", file=sys.stderr)
        yield


class Baton:
    def __init__(self, server: RunningServer, pid: int) -> None:
        self.server = server
        self.pid = pid

    def totals(self) -> list[float]:
        """The uses of experts, their hits, and the bytes that came from the disk."""
        with direct_opener().open(self.server.url + "/metrics") as response:
            text = response.read().decode()
        counts = dict(re.findall(r"^baton_expert_(uses|hits)_total\S* (\S+)", text, re.MULTILINE))
        disk = number_in(f"/proc/{self.pid}/io", "read_bytes")
        return [float(counts["uses"]), float(counts["hits"]), disk]

    def seconds(self, prompt: int, reply: int) -> float:
        tokens = random.choices(range(LEAST_VOCABULARY), k=prompt)
        fields = {"prompt": tokens, "max_tokens": reply, "ignore_eos": True, "temperature": 1}
        start = time.monotonic()
        self.server.post("/v1/completions", fields)
        return time.monotonic() - start

    def await_hashing(self) -> None:
        """A server reads all of its file once, for the fingerprint that its replies then show."""
        fields = {"prompt": [1], "max_tokens": 1}
        for _ in range(HASHING_S):
            if self.server.post("/v1/completions", fields).get("system_fingerprint"):
                return
            time.sleep(1)
        raise PeerError("the server has not finished hashing its model")

    def measure_median(self) -> Result:
        """Of the replies' speeds."""
        return sorted((self.measure() for _ in range(3)), key=lambda each: each.decode)[1]

    def measure(self, is_cold: bool = False) -> Result:
        """A reply to one token takes a step for each of its own."""
        setup = self.server.setup
        if is_cold:
            drop_from_page_cache(setup.model)
        prefill = PROMPT_TOKENS / self.seconds(PROMPT_TOKENS, 1)
        if is_cold:
            drop_from_page_cache(setup.model)
        before = self.totals()
        decode = setup.reply_tokens / self.seconds(1, setup.reply_tokens)
        uses, hits, disk = (now - then for now, then in zip(self.totals(), before, strict=True))
        share = hits / uses if uses else None
        peak = peak_memory_mib(self.pid)
        return Result(prefill, decode, share, disk / MIB / setup.reply_tokens, peak)


@contextmanager
def serving(setup: Setup, *flags: str) -> Iterator[Baton]:
    """A first prompt fills the experts' slots."""
    command = [setup.baton, "serve", "{model}", "-t", "{threads}", "--port", "{port}"]
    command += ["--device", "cpu", "--spec", "off", "--no-disk-cache", *flags]
    with StartedServer("baton", setup, command).started() as (server, pid, _):
        running = Baton(server, pid)
        running.await_hashing()
        running.seconds(PROMPT_TOKENS, 1)
        yield running


def show(name: str, result: Result) -> None:
    hits = "" if result.hits is None else f"{result.hits:.0%}"
    sizes = ["" if mib is None else f"{mib:.0f}" for mib in (result.disk_mib, result.peak_mib)]
    cells = [name, f"{result.prefill:.1f}", f"{result.decode:.2f}", hits, *sizes]
    print(f"| {' | '.join(cells)} |", flush=True)


def measure(setup: Setup, cap_mib: int, rows: list[str], llama_bench: str | None) -> None:
    print(f"| in {cap_mib} MiB | prefill | decode | hits | disk MiB a token | peak MiB |")
    print("|---" * 6 + "|")
    if "uncapped" in rows:
        with serving(setup) as baton:
            show("baton, uncapped", baton.measure_median())
    if {"cold", "warm"} & set(rows):
        drop_from_page_cache(setup.model)
        with serving(setup, "--max-memory-mib", str(cap_mib)) as baton:
            if "cold" in rows:
                show("baton, cold", baton.measure(is_cold=True))
            if "warm" in rows:
                baton.seconds(PROMPT_TOKENS, setup.reply_tokens)
                show("baton, warm", baton.measure_median())
    if "squeezed" in rows:
        drop_from_page_cache(setup.model)
        with only_available(cap_mib):
            with serving(setup) as baton:
                show("baton, squeezed", baton.measure())
            if llama_bench:
                # Repacked, its weights would be memory that cannot be given back.
                peer = LlamaBench("llama", setup, [llama_bench, "--repack", "0", "--no-warmup"])
                rates = peer.rate(PROMPT_TOKENS, 0), peer.rate(0, setup.reply_tokens)
                show("llama.cpp, squeezed", Result(*rates))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="a GGUF file")
    parser.add_argument("--baton", default="build/baton", help="[%(default)s]")
    parser.add_argument("--llama-bench", help="the path of llama.cpp's")
    parser.add_argument("--cap-mib", type=int, help="[half of the file's size]")
    parser.add_argument("--rows", default="uncapped,cold,warm,squeezed", help="[%(default)s]")
    parser.add_argument("-t", "--threads", type=int, default=os.cpu_count())
    parser.add_argument("-n", "--reply-tokens", type=int, default=48, help="[%(default)s]")
    arguments = parser.parse_args()
    setup = Setup(arguments.baton, arguments.model, arguments.threads, arguments.reply_tokens)
    cap_mib = arguments.cap_mib or os.path.getsize(setup.model) // 2 // MIB
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))  # So that its servers end too.
    # Should memory run out, these processes are the ones to go.
    Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        measure(setup, cap_mib, arguments.rows.split(","), arguments.llama_bench)
    except PeerError as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    main()

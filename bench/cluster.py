#!/usr/bin/env python3
"""Times a pipeline of two stages against one process. See docs/performance.md.

stages   on this machine: speed, memory, and the processor time of idling
links    between network namespaces with delayed links, beside the timing model; needs root
project  what that model expects of a 70B model; it runs nothing
"""

import argparse
import json
import os
import random
import re
import signal
import statistics
import sys
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from compare import Summary, progress, warm_page_cache
from network import Network, NetworkError
from peers import Figure, PeerError, RunningServer, Setup, StartedServer, Workload
from pipeline_model import Pipeline, llama_70b
from speculation import ask, make_tasks

MIB = 1 << 20
IDLE_S = 5
DELAYS_MS = (1, 20)
EDIT_TOKENS = 256
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def print_table(lines: Sequence[Sequence[object]]) -> None:
    cells = [[f"{c:.4g}" if isinstance(c, float) else str(c) for c in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
    print(flush=True)


@contextmanager
def serving(
    setup: Setup, *flags: object, prefix: Sequence[str] = ()
) -> Iterator[tuple[RunningServer, int]]:
    command = [*prefix, setup.baton, *"serve {model} --port {port} -t {threads}".split()]
    command += ["--no-disk-cache", "--kv-reuse", "off", "-c", "4096", *map(str, flags)]
    with StartedServer("baton", setup, command).started() as (server, process, _):
        server.measure(Workload("prefill", 16))
        yield server, process


def stages_of(server: RunningServer) -> Any:
    with DIRECT.open(f"{server.url}/v1/topology") as reply:
        return json.load(reply)["stages"]


def rate(server: RunningServer, workload: Workload) -> float:
    figure = Figure("prefill" if workload.kind == "prefill" else "decode")
    if figure not in (found := server.measure(workload)):
        raise PeerError(f"the replies of {workload} are too short to overlap; raise -n")
    return found[figure]


# ---- On one machine ----


def processor_s(process: int) -> float:
    threads = Path(f"/proc/{process}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def peak_mib(process: int) -> float:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def mapped_mib(process: int, model: str) -> float:
    """What it has read of the model in place: rows of the embedding table."""
    areas = Path(f"/proc/{process}/smaps").read_text()
    pattern = rf"{re.escape(os.path.realpath(model))}.*\n(?:.*\n)*?Rss:\s*(\d+)"
    return sum(map(int, re.findall(pattern, areas))) / 1024


def print_footprint(server: RunningServer, front_end: int, pool_share: float) -> None:
    stages = stages_of(server)
    processes = [front_end, *(stage["process_id"] for stage in stages)]
    time.sleep(2)
    before = list(map(processor_s, processes))
    time.sleep(IDLE_S)
    idle = [f"{(processor_s(p) - s) / IDLE_S:.2%}" for p, s in zip(processes, before, strict=True)]
    lines: list[Sequence[object]] = [
        ["MiB", "matrices", "embeddings", "KV used", "peak", "beyond", "of a core when idle"],
        ["front end", 0, 0, 0, peak_mib(front_end), peak_mib(front_end), idle[0]],
    ]
    for stage, share in zip(stages, idle[1:], strict=True):
        weights, kv = stage["weight_bytes"] / MIB, pool_share * stage["kv_bytes"] / MIB
        peak = peak_mib(stage["process_id"])
        name = f"layers {stage['first_layer']}-{stage['end_layer']}"
        table = mapped_mib(stage["process_id"], server.setup.model)
        lines.append([name, weights, table, kv, peak, peak - weights - table - kv, share])
    print_table(lines)


def measure_stages(setup: Setup, rounds: int, prompt: int) -> None:
    workloads = [Workload("prefill", prompt), Workload("streams", 8), Workload("decode")]
    rates: dict[tuple[Workload, int], list[float]] = defaultdict(list)
    with ExitStack() as stack:
        servers = {
            count: stack.enter_context(serving(setup, "--spec", "off", "--stages", count))
            for count in (1, 2)
        }
        for number in range(1, rounds + 1):
            for workload in workloads:
                for count in (1, 2) if number % 2 else (2, 1):
                    rates[workload, count].append(rate(servers[count][0], workload))
                    progress(f"round {number} {workload} {count}: {rates[workload, count][-1]:.1f}")
        lines: list[Sequence[object]] = [["tok/s", "one process", "two stages", "ratio", "spread"]]
        for workload in workloads:
            one, two = rates[workload, 1], rates[workload, 2]
            ratio = Summary.of([b / a for a, b in zip(one, two, strict=True)])
            medians = statistics.median(one), statistics.median(two)
            lines.append([workload, *medians, f"{ratio.median:.2f}", f"{ratio.spread:.0%}"])
        print_table(lines)
        print_footprint(*servers[2], prompt / 4096)


# ---- Over delayed links ----


@dataclass(frozen=True)
class Run:
    """What a client saw, and what the stages' own clocks showed meanwhile."""

    tokens: int
    wall_ms: float
    steps: int
    compute_ms: list[float]  # By stage.

    @classmethod
    def of(cls, server: RunningServer, work: Callable[[], int]) -> "Run":
        before, start = stages_of(server), time.monotonic()
        tokens = work()
        wall_ms = 1000 * (time.monotonic() - start)
        pairs = [
            (a["timings"], b["timings"]) for a, b in zip(before, stages_of(server), strict=True)
        ]
        steps = pairs[0][1]["steps"] - pairs[0][0]["steps"]
        return cls(tokens, wall_ms, steps, [b["compute_ms"] - a["compute_ms"] for a, b in pairs])

    @property
    def rate(self) -> float:
        return 1000 * self.tokens / self.wall_ms

    def expected_rate(self, workload: str, delay_ms: float) -> float:
        """The model gets this very run's compute times, since a machine's speed drifts."""
        total_ms = sum(self.compute_ms)
        step_ms, share = total_ms / self.steps, max(self.compute_ms) / total_ms
        model = Pipeline(
            len(self.compute_ms), lambda _: step_ms, total_ms / self.tokens, delay_ms, share, share
        )
        return {
            "decode": model.decode(1),
            "speculation": model.speculation(self.tokens / self.steps, step_ms),
            "streams:8": model.decode(8),
            "prefill": model.prefill(self.tokens),
        }[workload]


def complete(server: RunningServer, prompt_tokens: int, replies: int, reply_tokens: int) -> int:
    """Returns the tokens that were computed."""
    prompts = [random.choices(range(100, 256), k=prompt_tokens) for _ in range(replies)]
    body = {"prompt": prompts, "max_tokens": reply_tokens, "temperature": 0, "ignore_eos": True}
    request = urllib.request.Request(f"{server.url}/v1/completions", json.dumps(body).encode())
    DIRECT.open(request).close()
    return replies * (prompt_tokens + reply_tokens - 1)


def runs_make(setup: Setup, prompt: int, *flags: object, prefix: Sequence[str]) -> dict[str, Run]:
    shapes = {
        "decode": (1, 1, setup.reply_tokens),
        "streams:8": (1, 8, setup.reply_tokens),
        "prefill": (prompt, 1, 1),
    }
    with serving(setup, *flags, "--spec", "off", prefix=prefix) as (server, _):
        runs = {name: Run.of(server, partial(complete, server, *s)) for name, s in shapes.items()}
    with serving(setup, *flags, "--kv-reuse", "prefix", prefix=prefix) as (server, _):
        (edit,) = make_tasks(0)["edit"].prompts
        ask(server.url, edit, 0, 2)
        runs["speculation"] = Run.of(server, lambda: ask(server.url, edit, 0, EDIT_TOKENS).tokens)
    return runs


def measure_links(setup: Setup, rounds: int, prompt: int) -> None:
    results: dict[str, dict[int, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for number in range(1, rounds + 1):
        for delay_ms in (DELAYS_MS[0], 0, *DELAYS_MS[1:])[:: 1 if number % 2 else -1]:
            with Network(2, delay_ms) as network, network.inside(0):
                os.environ.update(network.environment)
                hostfile = network.agent.with_name("hosts")
                hostfile.write_text("".join(f"{name} speed=1\n" for name in network.addresses))
                flags = ["--hostfile", hostfile] if delay_ms else []
                runs = runs_make(setup, prompt, *flags, prefix=network.prefix(0))
            for name, run in runs.items():
                expected = run.expected_rate(name, delay_ms)
                progress(f"round {number} {delay_ms} ms {name}: {run.rate:.1f} for {expected:.1f}")
                results[name][delay_ms].append(run)
    median = statistics.median
    lines: list[Sequence[object]] = [
        ["tok/s", "one process", "delay ms", "measured", "model", "error", "tokens a step"]
    ]
    for name, by_delay in results.items():
        for delay_ms in DELAYS_MS:
            alone = median(run.rate for run in by_delay[0])
            measured = median(run.rate for run in by_delay[delay_ms])
            expected = median(run.expected_rate(name, delay_ms) for run in by_delay[delay_ms])
            tokens = median(run.tokens / run.steps for run in by_delay[delay_ms])
            error = f"{expected / measured - 1:+.0%}"
            lines.append([name, alone, delay_ms, measured, expected, error, tokens])
    print_table(lines)


def project(gb_per_s: float, tera_products: float, tokens_a_step: float) -> None:
    print("A projection, in tokens a second; nothing here was measured.")
    lines: list[Sequence[object]] = [
        ["hosts", "delay ms", "decode", "speculation", "streams:16", "streams:64", "prefill:4096"]
    ]
    for hosts in (4, 16):
        for delay_ms in DELAYS_MS:
            model = llama_70b(hosts, delay_ms, gb_per_s, tera_products)
            guessing = model.speculation(tokens_a_step, model.step_ms(1.25 * tokens_a_step))
            figures = model.decode(1), guessing, model.decode(16), model.decode(64)
            lines.append([hosts, delay_ms, *figures, model.prefill(4096)])
    print_table(lines)


MEASURES: dict[str, tuple[Callable[[Setup, int, int], None], int]] = {
    "stages": (measure_stages, 2048),
    "links": (measure_links, 1024),
}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    modes = parser.add_subparsers(dest="mode", required=True)
    baton = str(Path(__file__).parents[1] / "build/baton")
    for name, (_, prompt) in MEASURES.items():
        add = modes.add_parser(name).add_argument
        add("model", type=Path, help="for links, one that follows instructions")
        add("-t", "--threads", type=int, default=1, help="of each process [%(default)s]")
        add("-r", "--rounds", type=int, default=3, help="[%(default)s]")
        add("-p", "--prompt-tokens", type=int, default=prompt, help="[%(default)s]")
        add("-n", "--reply-tokens", type=int, default=48, help="[%(default)s]")
        add("--baton", default=baton, help="[%(default)s]")
    add = modes.add_parser("project").add_argument
    add("--bandwidth", type=float, default=100, help="a host's, in GB/s [%(default)s]")
    add("--products", type=float, default=1.75, help="a host's, in 10^12 a second [%(default)s]")
    add("--tokens-a-step", type=float, default=8, help="with speculation [%(default)s]")
    return parser


def main() -> int:
    given = make_parser().parse_args()
    if given.mode == "project":
        project(given.bandwidth, given.products, given.tokens_a_step)
        return 0
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    setup = Setup(given.baton, str(given.model), given.threads, given.reply_tokens)
    try:
        warm_page_cache(given.model)
        MEASURES[given.mode][0](setup, max(given.rounds, 1), given.prompt_tokens)
    except (PeerError, NetworkError, OSError, KeyboardInterrupt) as failure:
        progress(str(failure) or "interrupted")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

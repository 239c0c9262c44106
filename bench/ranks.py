#!/usr/bin/env python3
"""Times two ranks of a tensor split against one process. See docs/performance.md.

local  through shared memory
links  between network namespaces, beside what `baton plan --measure` expects; needs root
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cluster import print_table, rate, serving
from compare import Summary, progress, warm_page_cache
from network import Network, NetworkError
from peers import PeerError, Setup, Workload

LINKS = [(gbit, delay_ms) for gbit in (10, 1) for delay_ms in (0.1, 1)]
HEADINGS = ["tok/s", "one process", "two ranks", "ratio", "spread", "expected", "error"]


def forecast(setup: Setup, flags: Sequence[object], prefix: Sequence[str]) -> Any:
    command = [*prefix, setup.baton, "plan", setup.model, "--measure", "--json"]
    done = subprocess.run(
        [*command, "-t", str(setup.threads), *map(str, flags)], capture_output=True, text=True
    )
    if done.returncode != 0:
        raise PeerError(done.stderr.strip())
    return json.loads(done.stdout)


def compare(
    setup: Setup, rounds: int, prompt: int, flags: Sequence[object], prefix: Sequence[str] = ()
) -> None:
    workloads = {
        "one_stream": Workload("decode"),
        "many_streams": Workload("streams", 16),
        "prefill": Workload("prefill", prompt),
    }
    workloads = workloads if prompt else {"one_stream": workloads["one_stream"]}
    flags = [*flags, "--tensor-parallel", 2]
    rates: dict[tuple[str, int], list[float]] = defaultdict(list)
    plans = []
    with (
        serving(setup, "--spec", "off", prefix=prefix) as (one, _),
        serving(setup, "--spec", "off", *flags, prefix=prefix) as (two, _),
    ):
        for number in range(1, rounds + 1):
            plans.append(forecast(setup, flags, prefix))
            for name, workload in workloads.items():
                for count, server in [(2, two), (1, one)][:: 1 if number % 2 else -1]:
                    rates[name, count].append(rate(server, workload))
                    progress(f"round {number} {workload} {count}: {rates[name, count][-1]:.1f}")
    median = statistics.median
    lines: list[Sequence[object]] = [HEADINGS]
    for name, workload in workloads.items():
        alone, split = rates[name, 1], rates[name, 2]
        ratio = Summary.of([b / a for a, b in zip(alone, split, strict=True)])
        expected = median(plan["layouts"][-1][name] for plan in plans)
        speeds = [median(alone), median(split), f"{ratio.median:.2f}", f"{ratio.spread:.0%}"]
        lines.append([workload, *speeds, expected, f"{expected / median(split) - 1:+.0%}"])
    delay_ms, gbit = (median(p["links"][key] for p in plans) for key in ("latency_ms", "gbit"))
    print(f"The plan measured {delay_ms:.3g} ms and {gbit:.3g} Gbit/s.")
    print_table(lines)


def compare_over_links(setup: Setup, rounds: int, prompt: int) -> None:
    for gbit, delay_ms in LINKS:
        with Network(2, delay_ms, gbit) as network, network.inside(0):
            os.environ.update(network.environment)
            hostfile = network.agent.with_name("hosts")
            hostfile.write_text("".join(f"{name} speed=1\n" for name in network.addresses))
            print(f"{gbit} Gbit/s, {delay_ms} ms each way")
            compare(setup, rounds, prompt, ["--hostfile", hostfile], network.prefix(0))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("mode", choices=["local", "links"])
    add("model", type=Path)
    add("-t", "--threads", type=int, default=1, help="of each process [%(default)s]")
    add("-r", "--rounds", type=int, default=3, help="[%(default)s]")
    add(
        "-p",
        "--prompt-tokens",
        type=int,
        default=1024,
        help="0 times only one stream [%(default)s]",
    )
    add("-n", "--reply-tokens", type=int, default=48, help="[%(default)s]")
    add("--baton", default=str(Path(__file__).parents[1] / "build/baton"), help="[%(default)s]")
    given = parser.parse_args()
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    setup = Setup(given.baton, str(given.model), given.threads, given.reply_tokens)
    try:
        warm_page_cache(given.model)
        if given.mode == "local":
            compare(setup, max(given.rounds, 1), given.prompt_tokens, [])
        else:
            compare_over_links(setup, max(given.rounds, 1), given.prompt_tokens)
    except (PeerError, NetworkError, OSError, KeyboardInterrupt) as failure:
        progress(str(failure) or "interrupted")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

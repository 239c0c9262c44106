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
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cluster import print_table, rate, serving
from compare import Summary, progress, warm_page_cache
from network import Network, NetworkError
from peers import PeerError, Setup, Workload

LINKS = [(gbit, delay_ms) for gbit in (10, 1) for delay_ms in (0.1, 1)]
HEADINGS = ["work", "way", "tok/s", "ratio", "spread", "expected", "error"]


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
    is_local = not flags
    flags = [*flags, "--tensor-parallel", 2]
    ways: dict[str, Sequence[object]] = {"one process": [], "two ranks": flags}
    if is_local:  # This shows how far the machine's memory lets two cores gain.
        ways["twice the threads"] = ["-t", 2 * setup.threads]
    rates: dict[tuple[str, str], list[float]] = defaultdict(list)
    plans = []
    with ExitStack() as stack:
        servers = {
            way: stack.enter_context(serving(setup, "--spec", "off", *more, prefix=prefix))[0]
            for way, more in ways.items()
        }
        for number in range(1, rounds + 1):
            plans.append(forecast(setup, flags, prefix))
            for name, workload in workloads.items():
                for way in list(ways)[:: 1 if number % 2 else -1]:
                    rates[name, way].append(rate(servers[way], workload))
                    progress(f"round {number} {workload} {way}: {rates[name, way][-1]:.1f}")
    median = statistics.median
    lines: list[Sequence[object]] = [HEADINGS]
    for (name, way), speeds in rates.items():
        alone = rates[name, "one process"]
        ratio = Summary.of([b / a for a, b in zip(alone, speeds, strict=True)])
        line = [workloads[name], way, median(speeds), f"{ratio.median:.2f}", f"{ratio.spread:.0%}"]
        expected = median(plan["layouts"][-1][name] for plan in plans)
        error = f"{expected / median(speeds) - 1:+.0%}"
        lines.append([*line, *([expected, error] if way == "two ranks" else ["", ""])])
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

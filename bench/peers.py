"""The things that compare.py measures: baton, benchmark programs and servers.

Each measures one workload in processes of its own, and has none running between calls.
"""

import base64
import json
import os
import random
import re
import shlex
import signal
import socket
import struct
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SHORT_PROMPT = 16  # As in `baton bench`.
READY_LIMIT_S = 600
STOP_LIMIT_S = 30
ENGINE_WORKLOADS = frozenset({"prefill", "decode", "streams", "depth"})
SERVING_WORKLOADS = ENGINE_WORKLOADS | {"shared", "shared-depth", "pause", "embed", "image"}
EMBED_WORDS = 16384  # In a measurement...
EMBED_BATCH = 32  # ...which sends this many texts in a request, as sentence-transformers does.
WARMING_PIXELS = 64
WORDS = (
    "the a of to in and is was for on with at from by that it they we not but water boat house "
    "road city day night year hand book door tree river small old new long good make take see"
).split()


class PeerError(Exception):
    """A measurement failed."""


@dataclass(frozen=True)
class Workload:
    kind: str
    size: int = 0

    def __str__(self) -> str:
        return f"{self.kind}:{self.size}" if self.size else self.kind


@dataclass(frozen=True)
class Figure:
    name: str
    unit: str = "tok/s"
    higher_is_better: bool = True


Figures = dict[Figure, float]


@dataclass(frozen=True)
class Setup:
    """What is the same for everyone."""

    baton: str
    model: str
    threads: int
    reply_tokens: int


def environment(folder: str) -> dict[str, str]:
    """Keeps the random prompts out of the user's own cache."""
    return os.environ | {"BATON_CACHE_DIR": folder}


def run(command: Sequence[object], cwd: str | None = None) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    with tempfile.TemporaryDirectory() as cache:
        try:
            done = subprocess.run(
                words,
                cwd=cwd,
                env=environment(cache),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
        except OSError as failure:
            raise PeerError(f"{words[0]}: {failure.strerror}") from failure
    if done.returncode:
        output = (done.stdout + done.stderr)[-1500:]
        raise PeerError(f"{shlex.join(words)} exited with {done.returncode}:\n{output}")
    return done


def baton_bench(setup: Setup, command: Sequence[object], workload: Workload) -> Figures:
    done = run([*command, "-w", workload, "-n", setup.reply_tokens, "-r", 1, "--json"])
    return {
        Figure(row["figure"], row["unit"], row["higher_is_better"]): row["median"]
        for row in json.loads(done.stdout)["figures"]
        if row["runs"]
    }


class Peer(ABC):
    kinds: frozenset[str]  # The workloads that it can run.

    def __init__(self, name: str, setup: Setup) -> None:
        self.name = name
        self.setup = setup

    @abstractmethod
    def measure(self, workload: Workload) -> Figures: ...


class BatonProgram(Peer):
    """`baton bench MODEL`, of this build or another."""

    kinds = ENGINE_WORKLOADS

    def __init__(self, name: str, setup: Setup, command: list[str]) -> None:
        super().__init__(name, setup)
        self.command = [command[0], "bench", setup.model, "-t", setup.threads, *command[1:]]

    def measure(self, workload: Workload) -> Figures:
        return baton_bench(self.setup, self.command, workload)


class LlamaBench(Peer):
    """llama-bench, of llama.cpp or of ik_llama.cpp, and the llama-batched-bench beside it."""

    kinds = ENGINE_WORKLOADS

    def __init__(self, name: str, setup: Setup, command: list[str]) -> None:
        super().__init__(name, setup)
        self.program, *self.extra = command
        self.common = ["-m", setup.model, "-t", setup.threads]

    def rate(self, prompt: int, reply: int) -> float:
        """Some builds write other lines into their JSON."""
        test = ["-r", 1, "-o", "json", "-p", prompt, "-n", reply]
        done = run([self.program, *self.common, *test, *self.extra])
        records = map(json.loads, re.findall(r'\{[^{}]*"avg_ts"[^{}]*\}', done.stdout))
        rates = [r["avg_ts"] for r in records if (r["n_prompt"], r["n_gen"]) == (prompt, reply)]
        if len(rates) != 1:
            raise PeerError(f"{shlex.join(done.args)} gave {len(rates)} results in place of one")
        return float(rates[0])

    def batched_rates(self, prompt: int, reply: int, count: int) -> tuple[float, float]:
        """Prefill and decode. Unlike llama-bench, it computes a long prompt only once for both."""
        program = Path(self.program).with_name("llama-batched-bench")
        context = count * -(-(prompt + reply) // 256) * 256  # It pads each stream's share.
        test = ["-c", context, "-npp", prompt, "-ntg", reply, "-npl", count]
        # Here, unlike in llama-bench, -rtr takes no value.
        extra = re.sub(r"(-rtr|--run-time-repack) (?:(1)|0)\b", keep_if_on, shlex.join(self.extra))
        with tempfile.TemporaryDirectory() as folder:  # It may leave a log file where it runs.
            done = run([program, *self.common, *test, *shlex.split(extra)], folder)
        row = rf"^\| *{prompt} \| *{reply} \| *{count} \|[^|]*" + r"\|[^|]*\| *([\d.]+) " * 2
        found = re.search(row, f"{done.stdout}\n{done.stderr}", re.MULTILINE)
        if not found:
            raise PeerError(f"{shlex.join(done.args)} gave no row for {count} streams")
        return float(found[1]), float(found[2])

    def measure(self, workload: Workload) -> Figures:
        size, reply = workload.size, self.setup.reply_tokens
        prefill, decode = Figure("prefill"), Figure("decode")
        if workload.kind == "prefill":
            return {prefill: self.rate(size, 0)}
        if workload.kind == "decode":
            return {decode: self.rate(0, reply)}
        if workload.kind == "streams":
            return {decode: self.batched_rates(SHORT_PROMPT, reply, size)[1]}
        return dict(zip((prefill, decode), self.batched_rates(size, reply, 1), strict=True))


def keep_if_on(switch: re.Match[str]) -> str:
    return switch[1] if switch[2] else ""


def program_peer(name: str, setup: Setup, command: list[str]) -> Peer:
    """Tells by its help what kind of program it is."""
    command = [os.path.abspath(command[0]), *command[1:]]
    usage = run([command[0], "--help"]).stdout
    if usage.startswith("Usage: baton"):
        return BatonProgram(name, setup, command)
    return LlamaBench(name, setup, command)


class RunningServer(Peer):
    """A server that somebody else started."""

    kinds = SERVING_WORKLOADS

    def __init__(self, name: str, setup: Setup, url: str) -> None:
        super().__init__(name, setup)
        self.url = url

    def measure(self, workload: Workload) -> Figures:
        if workload.kind == "embed":
            return {Figure("embed"): self.embedding_rate(workload.size)}
        if workload.kind == "image":
            self.image_seconds(WARMING_PIXELS)
            return {Figure("first token", "s", False): self.image_seconds(workload.size)}
        return baton_bench(self.setup, [self.setup.baton, "bench", self.url], workload)

    def post(self, route: str, fields: dict[str, object]) -> Any:
        body = json.dumps({"model": "any", **fields}).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + route, body, headers)
        try:
            with direct_opener().open(request, timeout=READY_LIMIT_S) as response:
                return json.load(response)
        except urllib.error.HTTPError as refusal:
            with refusal:
                raise PeerError(f"{self.url}: {refusal.read()[:500]!r}") from refusal
        except OSError as failure:
            raise PeerError(f"{self.url}: {failure}") from failure

    def image_seconds(self, side: int) -> float:
        url = "data:image/png;base64," + base64.b64encode(noise_png(side)).decode()
        message = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}
        start = time.monotonic()
        self.post("/v1/chat/completions", {"messages": [message], "max_tokens": 1})
        return time.monotonic() - start

    def embed(self, texts: list[str]) -> int:
        """Returns the tokens that the server counted."""
        reply = self.post("/v1/embeddings", {"input": texts, "encoding_format": "base64"})
        if len(reply["data"]) != len(texts):
            raise PeerError(f"{self.url} gave {len(reply['data'])} vectors for {len(texts)} texts")
        return int(reply["usage"]["prompt_tokens"])

    def embedding_rate(self, words: int) -> float:
        """Texts have from half to one and a half times this many words. Their lengths are the same
        for every peer, and their words are new each time."""
        lengths = random.Random(words)
        texts = [
            " ".join(random.choices(WORDS, k=lengths.randint((words + 1) // 2, words * 3 // 2)))
            for _ in range(1 + max(EMBED_WORDS // words, 1))
        ]
        self.embed([texts.pop()])
        start = time.monotonic()
        batches = (texts[at : at + EMBED_BATCH] for at in range(0, len(texts), EMBED_BATCH))
        return sum(map(self.embed, batches)) / (time.monotonic() - start)


def noise_png(side: int) -> bytes:
    """A square image that no cache has seen."""
    rows = b"".join(b"\0" + os.urandom(3 * side) for _ in range(side))
    header = struct.pack(">IIBB3x", side, side, 8, 2)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows, 0), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(f">I{len(chunk)}sI", len(chunk) - 4, chunk, zlib.crc32(chunk))
        for chunk in chunks
    )


def direct_opener() -> urllib.request.OpenerDirector:
    return urllib.request.build_opener(urllib.request.ProxyHandler({}))


def is_ready(url: str) -> bool:
    """By /health, or by /v1/models where there is none."""
    direct = direct_opener()
    for path in ("/health", "/v1/models"):
        try:
            direct.open(url + path, timeout=STOP_LIMIT_S).close()
            return True
        except urllib.error.HTTPError as refusal:
            refusal.close()
            if refusal.code != 404:
                break
        except OSError:
            break
    return False


def peak_memory_mib(pid: int) -> float:
    """The highest resident size of a process, plus those of its descendants."""
    process = Path(f"/proc/{pid}")
    peak = re.search(r"^VmHWM:\s*(\d+) kB", (process / "status").read_text(), re.MULTILINE)
    total = int(peak[1]) / 1024 if peak else 0
    for children in process.glob("task/*/children"):
        with suppress(OSError):  # The thread, or a child, has just ended.
            total += sum(peak_memory_mib(int(child)) for child in children.read_text().split())
    return total


def stop(process: subprocess.Popen[bytes]) -> None:
    """Ends the process group that it leads."""
    with suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGTERM)
        process.wait(STOP_LIMIT_S)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextmanager
def signals_deferred() -> Iterator[None]:
    """An interruption inside Popen would leave its process running, with nobody to stop it."""
    caught: list[int] = []
    stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = [signal.signal(each, lambda number, _: caught.append(number)) for each in stops]
    try:
        yield
    finally:
        for each, handler in zip(stops, handlers, strict=True):
            signal.signal(each, handler)
        for number in caught:
            signal.raise_signal(number)


class StartedServer(Peer):
    """A command line with {port} in it, which is started afresh for each measurement."""

    kinds = SERVING_WORKLOADS | {"start"}

    def __init__(self, name: str, setup: Setup, command: list[str]) -> None:
        super().__init__(name, setup)
        self.command = command

    def command_for(self, port: int) -> list[str]:
        values = {"port": port, "model": self.setup.model, "threads": self.setup.threads}
        pattern = re.compile(r"\{(port|model|threads)\}")
        return [pattern.sub(lambda key: str(values[key[1]]), word) for word in self.command]

    @contextmanager
    def started(self) -> Iterator[tuple[RunningServer, int, float]]:
        """Gives the server, its process id and the seconds that it took to be ready."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        url, command = f"http://127.0.0.1:{port}", self.command_for(port)
        with ExitStack() as stack:
            cache = stack.enter_context(tempfile.TemporaryDirectory())
            log = stack.enter_context(tempfile.TemporaryFile())
            start = time.monotonic()
            try:
                with signals_deferred():
                    process = subprocess.Popen(
                        command,
                        env=environment(cache),
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        start_new_session=True,
                    )
                    stack.callback(stop, process)
            except OSError as failure:
                raise PeerError(f"{command[0]}: {failure.strerror}") from failure
            while not is_ready(url):
                if process.poll() is not None or time.monotonic() - start > READY_LIMIT_S:
                    log.seek(0)
                    output = log.read()[-1500:].decode(errors="replace")
                    raise PeerError(f"{shlex.join(command)} never got ready:\n{output}")
                time.sleep(0.02)
            ready_s = time.monotonic() - start
            yield RunningServer(self.name, self.setup, url), process.pid, ready_s

    def measure(self, workload: Workload) -> Figures:
        with self.started() as (server, pid, ready_s):
            if workload.kind != "start":
                return server.measure(workload)
            server.measure(Workload("prefill", SHORT_PROMPT))
            return {
                Figure("ready", "s", False): ready_s,
                Figure("peak memory", "MiB", False): peak_memory_mib(pid),
            }

"""`baton bench`: what it sends, how it fails, and whole runs on a tiny model."""

import json
import re
import socket
import statistics
import subprocess
import threading
from collections import Counter

import pytest

from support.manual import flag_tables
from support.mock_completions import VOCABULARY, MockCompletions, event, plain_reply, usage
from support.paths import BUILD
from support.serving import PATIENCE


def bench(*arguments):
    command = [BUILD / "baton", "bench", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


def figures(*arguments):
    done = bench(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return {(row["workload"], row["figure"]): row for row in json.loads(done.stdout)["figures"]}


def failure(*arguments):
    done = bench(*arguments)
    assert done.returncode == 1 and done.stdout == ""
    assert not re.search("Sanitizer|runtime error", done.stderr)  # They exit with 1 too.
    return done.stderr


@pytest.fixture
def mock():
    with MockCompletions() as server:
        yield server


def test_the_default_requests(mock):
    rows = figures(mock.url, "-r", 1)
    shapes = [(len(body["prompt"]), body["max_tokens"]) for body in mock.bodies]
    settle, streams, shared = (16, 2), [(16, 64)] * 8, [(1040, 16)] * 8
    pause = [(16, 2048), (2048, 1), settle]
    assert shapes == [settle, (512, 1), (16, 64), *streams, (4096, 64), *shared, *pause]
    fixed = {"model": "mock", "temperature": 0, "ignore_eos": True, "stream": True}
    fixed["stream_options"] = {"include_usage": True}
    for body in mock.bodies:
        assert body == fixed | {"prompt": body["prompt"], "max_tokens": body["max_tokens"]}
    tokens = {token for body in mock.bodies for token in body["prompt"]}
    assert tokens <= set(range(VOCABULARY)) and len(tokens) > VOCABULARY * 0.9
    assert rows["shared:1024", "computed"]["median"] is None  # The mock gives no cached_tokens.


def test_prompts_are_new_in_every_run_and_invocation(mock):
    for _ in range(2):
        figures(mock.url, "-r", 2, "-w", "prefill:40,streams:3,depth:50,shared:32")
    prompts = [tuple(body["prompt"]) for body in mock.bodies]
    assert len(set(prompts)) == len(prompts) == 2 * (1 + 2 * 13)
    assert Counter(Counter(prompt[:8] for prompt in prompts).values()) == {1: 22, 8: 4}
    shared = [prompt for prompt in prompts if len(prompt) == 48][:8]
    assert len({prompt[:32] for prompt in shared}) == 1 and len({p[32] for p in shared}) == 8


def test_a_shared_depth(mock):
    rows = figures(mock.url, "-r", 2, "-n", 9, "-w", "shared-depth:40", "--reuse-depth")
    shapes = [(len(body["prompt"]), body["max_tokens"]) for body in mock.bodies[1:]]
    assert shapes == [(56, 9)] * 16
    assert len({tuple(body["prompt"][:40]) for body in mock.bodies[1:]}) == 1
    assert ("shared-depth:40", "decode") in rows


def test_a_reused_depth(mock):
    rows = figures(mock.url, "-r", 3, "-w", "depth:50,depth:60", "--reuse-depth")
    assert list(Counter(tuple(b["prompt"][:8]) for b in mock.bodies).values()) == [1, 3, 3]
    assert len(rows["depth:50", "prefill"]["runs"]) == 1


def test_streams_are_open_together(mock):
    everyone = threading.Barrier(6, timeout=PATIENCE)

    def reply(body):
        if body["max_tokens"] == 5:
            everyone.wait()
        return plain_reply(body)

    mock.reply = reply
    assert figures(mock.url, "-r", 1, "-n", 5, "-w", "streams:6")["streams:6", "throughput"]["runs"]


def test_an_unusual_stream(mock):
    """A byte a write, CRLF, comments, an added BOS, and all the tokens in one chunk."""

    def reply(body):
        counts = usage(body, prompt_tokens=len(body["prompt"]) + 1)
        counts["usage"]["prompt_tokens_details"] = {"cached_tokens": 10}
        chunks = [{"choices": [{"text": ""}]}, {"choices": [{"text": "all of it"}]}, counts]
        return 200, ": wait\r\n\r\n" + "".join(event(chunk, "\r\n") for chunk in chunks)

    mock.reply = reply
    rows = figures(f"{mock.url}/v1/", "-r", 1, "-w", "decode,shared:20", "--alias", "other")
    assert rows["shared:20", "computed"]["runs"] == [8 * (20 + 16 + 1 - 10)]
    assert rows["decode", "decode"]["runs"] == rows["decode", "median gap"]["runs"] == []
    assert {body["model"] for body in mock.bodies} == {"other"}
    assert max(token for body in mock.bodies for token in body["prompt"]) < 256


TEXT = event({"choices": [{"text": "x"}]})


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (lambda _: (400, ['{"error": "too long"}']), '/v1/completions: HTTP 400: {"error": "too'),
        (lambda _: (200, [TEXT, event({"error": {"message": "on fire"}})]), "error: on fire"),
        (lambda _: (200, [event({"error": "bare"})]), "error: bare"),
        (lambda _: (200, [TEXT, "data: {\n\n"]), "an event is not JSON"),
        (lambda _: (200, ["data: " + "x" * (1 << 20)]), "an event is too long"),
        (lambda _: (200, [TEXT, event(None), event({"choices": 1})]), "ended without usage"),
        (lambda body: (200, [event(usage(body))[:-1]]), "ended without usage"),
        (lambda body: (200, [event(usage(body, completion_tokens=3))]), "3 tokens came of the 64"),
        (lambda body: (200, [event(usage(body, prompt_tokens=9))]), "16 tokens was read as 9"),
    ],
)
def test_a_bad_reply(mock, reply, message):
    mock.reply = lambda body: plain_reply(body) if body["max_tokens"] == 2 else reply(body)
    assert re.search(f"streams:3: .*{re.escape(message)}", failure(mock.url, "-w", "streams:3"))


@pytest.mark.parametrize("listing", ["<html>", '{"data": []}', "null"])
def test_a_bad_listing(mock, listing):
    mock.listing = listing
    assert f"{mock.url}/v1/models: " in failure(mock.url)


def test_a_refused_connection():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert re.search(f"{url}/v1/models: .*connect", failure(url))


@pytest.mark.parametrize(
    ("workloads", "message"),
    [
        ("prefil", "'prefil' is not one of memory,arithmetic,prefill,.*,serial-sampled"),
        ("decode,", "'' is not one of"),
        ("decode:5", "decode takes no size"),
        *[(f"streams:{size}", "from 1 to 1024") for size in ["", 0, -1, "8k", 1025, 2**64 + 1]],
        (",".join(["decode"] * 33), "more than 32"),
    ],
)
def test_bad_workloads(tiny_model, workloads, message):
    assert re.search(f"--workloads: .*{message}", failure(tiny_model, "-w", workloads))


SCHEMA_FIGURES = ["free decode", "decode", "speed kept"]
SMALL = ["-r", 3, "-n", 8, "-w", "memory:4,prefill:48,decode,streams:3,depth:96,shared:64,pause:80"]


@pytest.mark.parametrize("served", [False, True])
def test_a_whole_run(tiny_model, tiny_server, served):
    rows = figures(tiny_server.url if served else tiny_model, "-t", 1, *SMALL)
    certain = [("memory:4", "bandwidth"), ("streams:3", "throughput"), ("shared:64", "wall time")]
    certain += [(workload, "prefill") for workload in ["prefill:48", "depth:96", "pause:80"]]
    for key in certain + [("decode", "decode"), ("depth:96", "decode limit")] * (not served):
        runs = rows[key]["runs"]
        assert len(runs) == 3 and min(runs) > 0
        assert rows[key]["median"] == statistics.median(runs)
        assert (rows[key]["lowest"], rows[key]["highest"]) == (min(runs), max(runs))
    assert (("decode", "decode limit") in rows) != served
    assert rows["shared:64", "computed"]["runs"] == [64 + 8 * 16] * 3


def test_the_arithmetic_peaks(tiny_model):
    rows = figures(tiny_model, "-t", 1, "-r", 1, "-w", "arithmetic")
    assert [(*key, row["unit"]) for key, row in rows.items()] == [
        ("arithmetic", "integer peak", "Gop/s"),
        ("arithmetic", "float peak", "Gflop/s"),
    ]
    # No core comes near this, and a loop that the compiler had dropped would be far beyond it.
    assert all(0 < row["median"] < 10_000 for row in rows.values())


def test_speed_under_a_schema(tiny_model):
    rows = figures(tiny_model, "-t", 1, "-r", 2, "-n", 300, "-w", "schema,schema-sampled")
    for workload in ["schema:1", "schema-sampled:1"]:
        free, held, kept = (rows[workload, name]["runs"] for name in SCHEMA_FIGURES)
        assert kept == pytest.approx([100 * b / a for a, b in zip(free, held, strict=True)])


def test_the_serial_share(tiny_model):
    rows = figures(tiny_model, "-t", 2, "-r", 1, "-n", 1000, "-w", "serial,serial-sampled:3")
    for workload in ["serial:1", "serial-sampled:3"]:
        assert 4 <= rows[workload, "barriers"]["median"] <= 50
        assert rows[workload, "serial time"]["median"] > 0
        assert 0 < rows[workload, "serial share"]["median"] < 100


def test_the_table_and_engine_flags(tiny_model):
    done = bench(tiny_model, "-t", 1, "-r", 2, "-w", "shared:64", "--kv-reuse", "off")
    assert re.match(r"tiny, Q8_0, cpu .*, 1 thread\n\nworkload +figure", done.stdout)
    assert re.search(r"^shared:64 +computed +tokens( +640\.00){3} +0% +2$", done.stdout, re.M)


def test_too_little_room(tiny_model):
    assert "depth:300: " in failure(tiny_model, "-c", 256, "-w", "depth:300")
    assert "of the 64 asked for" in failure(tiny_model, "-c", 256, "-w", "depth:250")
    assert "memory is not free" in failure(tiny_model, "-w", "memory:1048576")


def test_the_manual_has_every_flag():
    manual = flag_tables()
    flags = re.findall(r"^  (?:-\w+, )?(--[\w-]+).*?(?:\[(.*)\])?$", bench("-h").stdout, re.M)
    assert ("--runs", "3") in flags
    for name, default in flags:
        assert re.search(rf"`{name}\b[^|]*\| {re.escape(default)}", manual), name

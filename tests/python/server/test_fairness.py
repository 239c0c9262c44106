"""One client's request never stalls another's, takes memory that is not counted, or outlives it."""

import contextlib
import os
import re
import resource
import signal
import socket
from pathlib import Path

import pytest

from support.load import GATHERING
from support.metrics import metric
from support.models import tiny_encoders
from support.models.tiny_models import random_tokens
from support.request_memory import held
from support.serving import CHAT, COMPLETE, Server, read_reply, user, wait_for

MIB = 1 << 20
SHORT = {"prompt": "x", "max_tokens": 2, "ignore_eos": True}
BATCH = {"prompt": [f"{number}" for number in range(40)], "max_tokens": 60, "ignore_eos": True}


def peak_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10


def processor_seconds(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def texts(reply):
    return [choice["text"] for choice in reply["choices"]]


# ---- Turns ----


@pytest.mark.parametrize("many", [{"prompt": "x", "n": 128}, {"prompt": ["x"] * 128}])
def test_a_short_request_does_not_wait_for_anothers_choices(tiny_model, many):
    with Server(tiny_model, "-c", 1 << 18, "-np", 4, "--admission-timeout", 5) as server:
        with server.send(COMPLETE, many | {"ignore_eos": True, "logprobs": 0}):
            # By then steps are too slow for the reader to lag, which would free a slot too.
            wait_for(lambda: any(slot["generated_tokens"] > 3000 for slot in server.busy_slots()))
            assert server.post(COMPLETE, SHORT).status == 200
            wait_for(lambda: len(server.busy_slots()) == 4)


def test_a_batch_gives_what_each_prompt_gives_alone_whoever_interrupts(tiny_model):
    prompts = [random_tokens(count, count) for count in (1, 70, 33, 70, 5)]
    ask = {"n": 3, "max_tokens": 300, "seed": 5, "logprobs": 1, "echo": True, "stop": "ab"}
    ask |= {"regex": "[a-f ]*", "ignore_eos": True}
    with Server(tiny_model, "-c", 4096, "-np", 4) as server:
        alone = [c for p in prompts for c in server.ask(COMPLETE, prompt=p, **ask)["choices"]]
        with server.send(COMPLETE, ask | {"prompt": prompts}) as batch:
            for _ in range(20):
                server.ask(COMPLETE, **SHORT)
            together = read_reply(batch).json["choices"]
    assert together == [choice | {"index": index} for index, choice in enumerate(alone)]


def test_equal_prompts_without_a_seed_differ(tiny_model):
    with Server(tiny_model, "-c", 1024, "--seed", -1) as server:
        reply = server.ask(COMPLETE, **BATCH | {"prompt": ["x"] * 4, "temperature": 5})
    assert len(set(texts(reply))) == 4


def test_an_admitted_batch_outlasts_a_full_queue_and_a_shutdown(tiny_model):
    bulky = ["--alias", "m" * 50_000]  # In each chunk, so the stream waits for its reader.
    with Server(tiny_model, "-c", 1 << 18, "-np", 1, "--queue-limit", 0, *bulky) as server:
        ask = BATCH | {"stream": True, "prompt": BATCH["prompt"][:12]}
        with server.send(COMPLETE, ask) as batch:
            batch.recv(1, socket.MSG_PEEK)
            wait_for(lambda: server.post(COMPLETE, SHORT).status == 200)
            server.process.send_signal(signal.SIGTERM)
            wait_for(lambda: server.get("/health").status == 503)
            *chunks, last = read_reply(batch).events
        assert server.process.wait() == 0
    reasons = [c["finish_reason"] for chunk in chunks for c in chunk.get("choices", [])]
    assert (last, reasons.count("length")) == ("[DONE]", 12)


def test_a_batch_needs_no_place_in_the_queue_for_its_later_prompts(tiny_model):
    with Server(tiny_model, "-c", 4096, "-np", 2, "--queue-limit", 0) as server:
        assert len(texts(server.ask(COMPLETE, **BATCH))) == 40


# ---- Memory ----

STOPS = [f"{number}".ljust(60_000, "s") for number in range(64)]
LARGE_SCHEMA = {"enum": [f"{number:x}" * 40 for number in range(3000)]}
HUNGRY = {
    "prediction": (
        COMPLETE,
        SHORT | {"n": 15, "prediction": {"type": "content", "content": "ab " * MIB}},
    ),
    "stops": (COMPLETE, SHORT | {"prompt": ["x"] * 15, "stop": STOPS}),
    "schema": (COMPLETE, SHORT | {"prompt": ["x"] * 15, "json_schema": LARGE_SCHEMA}),
    "echo": (COMPLETE, SHORT | {"prompt": "x" * 400, "n": 15, "echo": True, "logprobs": 20}),
    "messages": (CHAT, {"messages": user("") * 30_000, "max_tokens": 1}),
}


@pytest.mark.parametrize("name", HUNGRY)
def test_a_request_takes_no_more_memory_than_is_counted(tiny_model, tmp_path, name):
    (tmp_path / "template").write_text("{% for m in messages %}{{ m.content }}{% endfor %}.")
    flags = ["-c", 8192, "--chat-template-file", tmp_path / "template", *GATHERING]
    with Server(tiny_model, *flags) as server:
        server.ask(COMPLETE, **SHORT, n=16, regex="a+")
        before, counted = peak_bytes(server), 0
        with server.send(*HUNGRY[name]) as waiting:
            while not server.busy_slots():
                counted = max(counted, metric(server, "http_request_bytes"))
            counted = max(counted, metric(server, "http_request_bytes"))
            server.ask(COMPLETE, **SHORT, n=16)
            assert read_reply(waiting).status == 200
        assert peak_bytes(server) - before < counted + 4 * MIB


def test_a_reply_that_could_never_be_held_is_refused_before_any_work(tiny_model, tmp_path):
    ask = {"prompt": "x" * 2000, "n": 128, "echo": True, "logprobs": 20, "max_tokens": 1}
    with Server(tiny_model, "-c", 4096, "--request-memory-mib", 64) as server:
        reply = server.post(COMPLETE, ask)
        assert reply.status == 400 and "--request-memory-mib" in reply.json["error"]["message"]
        assert metric(server, "computed_tokens_total") == 0
    embedder = tiny_encoders.write_folder(tmp_path / "embedder", "bert")
    with Server(embedder, "--request-memory-mib", 1) as server:
        assert server.post("/api/embed", {"input": ["a"] * 20_000}).status == 400


def test_a_reply_counts_as_it_grows_and_fails_only_at_twice_the_limit(tiny_model):
    ask = {"prompt": "x", "ignore_eos": True, "logprobs": 20}
    with Server(tiny_model, "-c", 8192, "--request-memory-mib", 1) as server:
        assert server.post(COMPLETE, ask | {"max_tokens": 900}).status == 200
        wait_for(lambda: held(server) == 0)  # A reply counts until just after its last byte.
        reply = server.post(COMPLETE, ask)
        assert reply.status == 429 and "Stream this one" in reply.json["error"]["message"]
        wait_for(lambda: held(server) == 0)
        assert len(server.stream(COMPLETE, **ask, max_tokens=2000)) > 1000


def test_only_the_largest_reply_fails(tiny_model):
    ask = {"prompt": "x", "ignore_eos": True, "max_tokens": 2500}
    with Server(tiny_model, "-c", 8192, "--request-memory-mib", 2, "-np", 2, *GATHERING) as server:
        with server.send(COMPLETE, ask | {"logprobs": 2}) as modest:
            assert server.post(COMPLETE, ask | {"logprobs": 20}).status == 429
            assert read_reply(modest).status == 200


# ---- Work that nobody waits for ----

TEXT = "the lines of the other words " * 500


@pytest.mark.parametrize(
    ("path", "body"),
    [(COMPLETE, {"prompt": [TEXT] * 1000}), ("/tokenize", {"content": TEXT * 1000})],
)
@pytest.mark.parametrize("leaves", ["client", "server"])
def test_text_work_stops_when_either_side_leaves(tiny_model, path, body, leaves):
    """The error that the whole work would end in, or its reply, never comes."""
    with Server(tiny_model, "-c", 256) as server, server.send(path, body) as connection:
        wait_for(lambda: metric(server, "http_request_bytes") > 20 * len(TEXT) * 1000)
        if leaves == "client":
            connection.shutdown(socket.SHUT_WR)
        else:
            server.process.send_signal(signal.SIGTERM)
        assert server.wait_for_log(rf"POST {path} (\d+) .*")[1] == {"client": "499"}.get(
            leaves, "503"
        )
        assert server.process.wait() == 0 if leaves == "server" else connection.recv(1) == b""


def test_out_of_descriptors_it_waits_and_makes_room(tiny_model):
    with Server(tiny_model, "-c", 256) as server, contextlib.ExitStack() as idle:
        room = len(os.listdir(f"/proc/{server.process.pid}/fd")) + 30
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (room, room))
        before = processor_seconds(server)
        for _ in range(70):
            idle.enter_context(server.connect())
        with server.send("/health", method="GET") as probe:
            probe.settimeout(60)  # Half of the time after which idle connections go anyway.
            assert read_reply(probe).status == 200
        assert processor_seconds(server) - before < 1  # Work, not time: spinning would be 2.

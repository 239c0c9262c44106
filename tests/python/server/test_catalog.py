"""Several models on one port."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.models import tiny_encoders, tiny_models
from support.paths import BUILD
from support.serving import CHAT, COMPLETE, PATIENCE, Server, read_reply, user, wait_for

POOL = ["-c", 16384]
GATHERING = ["-np", 2, "--batch-wait-ms", 60_000]  # A request waits for a second.
ENDLESS = {"prompt": "x", "max_tokens": -1, "ignore_eos": True, "stream": True}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for seed, name in enumerate("abc"):
        tiny_models.write_folder(folder / name, seed=seed, max_position_embeddings=1 << 18)
    return folder


@pytest.fixture(scope="module")
def room(folder):
    """The flags with which so many models fit, and no more."""
    command = [BUILD / "baton", "inspect", folder / "a", *map(str, POOL), "--json"]
    found = subprocess.run(command, capture_output=True, check=True).stdout.decode()
    size = sum(map(int, re.findall(r'_bytes":(\d+)', found)))
    return lambda count: [*POOL, "--max-memory-mib", (count * size >> 20) + 1]


def text(server, model):
    reply = server.ask(COMPLETE, model=model, prompt="hi", max_tokens=8, temperature=0)
    return reply["model"], reply["choices"][0]["text"]


def loaded(server):
    return "".join(model["name"] for model in server.get("/api/ps").json["models"])


def test_each_name_reaches_its_model_and_loads_it(folder):
    expected = {}
    for name in "abc":
        with Server(folder / name) as alone:
            expected[name] = text(alone, "any name")[1]
    assert len(set(expected.values())) == 3
    with Server(folder / "a", folder / "b", f"see={folder / 'c'}") as server:
        assert [model["id"] for model in server.get("/v1/models").json["data"]] == ["a", "b", "see"]
        assert (server.get("/slots?model=b").status, loaded(server)) == (404, "a")
        assert text(server, "B:latest") == ("b", expected["b"])
        assert text(server, "see") == ("see", expected["c"])
        assert text(server, None) == ("a", expected["a"])
        assert loaded(server) == "absee"
        for name in ["c", str(folder / "c"), "owner/repo"]:
            reply = server.post(COMPLETE, {"model": name, "prompt": "x"})
            assert reply.status == 404 and "'a', 'b', 'see'" in reply.json["error"]["message"]


def test_the_least_recently_used_makes_room(folder, room):
    with Server(*[folder / name for name in "abc"], *room(2)) as server:
        for name, after in [("b", "ab"), ("a", "ab"), ("c", "ac"), ("b", "bc")]:
            text(server, name)
            server.get("/metrics"), server.get("/slots?model=a"), server.get("/health")
            assert loaded(server) == after


def test_a_running_request_keeps_its_model(folder, room):
    with Server(folder / "a", folder / "b", *room(1), "--admission-timeout", 0.5) as server:
        with server.send(COMPLETE, ENDLESS | {"model": "a", "n": 4}):
            wait_for(server.busy_slots)
            reply = server.post(COMPLETE, {"model": "b", "prompt": "x"})
            assert reply.status == 429 and "waiting for b" in reply.json["error"]["message"]
            assert loaded(server) == "a" and "unloaded" not in server.log
            assert server.post("/tokenize", {"model": "a", "content": "x"}).status == 200
        wait_for(lambda: server.post("/tokenize", {"model": "b", "content": "x"}).status == 200)
        assert loaded(server) == "b"


def test_models_that_take_turns_lose_no_request(folder, room):
    with Server(*[folder / name for name in "abc"], *room(1)) as server:
        expected = {name: text(server, name) for name in "abc"}
        names = "abcbbacca" * 8
        with ThreadPoolExecutor(12) as pool:
            replies = list(pool.map(lambda name: text(server, name), names))
        assert replies == [expected[name] for name in names]
        changes = re.findall(r"model +\w \(|unloaded", server.log)
        assert len(changes) > 8
        assert all((change == "unloaded") == at % 2 for at, change in enumerate(changes))


def test_waiters_hear_of_a_shutdown(folder, room):
    with Server(folder / "a", folder / "b", *room(1), "--grace", 0) as server:
        with server.send(COMPLETE, ENDLESS | {"model": "a", "n": 4}):
            wait_for(server.busy_slots)
            with server.send(COMPLETE, {"model": "b", "prompt": "x"}) as waiting:
                wait_for(lambda: b"baton_http_connections 3" in server.get("/metrics").data)
                server.get("/health")
                server.stop()
                assert read_reply(waiting).status == 503


def test_a_waiter_that_leaves_is_not_counted_as_refused(folder, room):
    with Server(folder / "a", folder / "b", *room(1), *GATHERING) as server:
        with server.send(COMPLETE, ENDLESS | {"model": "a"}):
            wait_for(server.busy_slots)
            with server.send("/tokenize", {"model": "b", "content": "x"}) as waiting:
                waiting.shutdown(socket.SHUT_WR)
                assert server.wait_for_log(r"POST /tokenize (\d+)")[1] == "499"


def test_no_model_takes_new_work_while_another_drains(folder):
    with Server(folder / "a", folder / "b", "-c", 1 << 18, "--grace", PATIENCE) as server:
        text(server, "b")
        with server.send(COMPLETE, ENDLESS | {"model": "a"}) as unread:
            unread.recv(1, socket.MSG_PEEK)
            server.process.terminate()
            wait_for(lambda: server.get("/health").status == 503)
            assert (
                server.post(COMPLETE, {"model": "b", "prompt": "x", "max_tokens": 1}).status == 503
            )
        assert server.process.wait(PATIENCE) == 0


def test_an_idle_model_is_unloaded_and_comes_back(folder):
    with Server(folder / "a", "--idle-unload", 0.2) as server:
        before = text(server, "any")
        wait_for(lambda: not loaded(server))
        assert server.get("/health").status == 200
        assert text(server, "any") == before


def test_a_model_that_fails_to_load_harms_no_other(folder, tmp_path):
    shutil.copytree(folder / "b", tmp_path / "b")
    with Server(folder / "a", tmp_path / "b") as server:
        (tmp_path / "b").rename(tmp_path / "away")
        reply = server.post(COMPLETE, {"model": "b", "prompt": "x"})
        assert reply.status == 500 and str(tmp_path) not in reply.data.decode()
        assert str(tmp_path) in server.log and text(server, "a")
        (tmp_path / "away").rename(tmp_path / "b")
        assert text(server, "b")[0] == "b"


def test_a_folder_of_models(folder, tmp_path):
    shutil.copytree(folder / "a", tmp_path / "tensors")
    (tmp_path / "nested").mkdir()
    tiny_models.write_gguf(tmp_path / "nested/inner.gguf")
    tiny_models.write_gguf(tmp_path / "outer.gguf")
    for name in ["eagle3-outer.gguf", "nested/inner-dflash-Q8_0.gguf"]:
        shutil.copy(tmp_path / "outer.gguf", tmp_path / name)
    for name in ["broken.gguf", "mmproj-x.gguf", "notes.txt"]:
        (tmp_path / name).write_text("no model")
    with Server(f"--models-dir={tmp_path}") as server:
        names = [model["id"] for model in server.get("/v1/models").json["data"]]
        assert names == ["inner", "outer", "tensors"]
        assert re.findall(r"left out: .*/(\S+):", server.log) == ["broken.gguf"]
        assert text(server, "outer")[0] == "outer"


def test_no_model_answers_for_one_that_was_left_out(tmp_path):
    tiny_models.write_gguf(tmp_path / "sound.gguf")
    (tmp_path / "broken.gguf").write_text("no model")
    with Server(f"--models-dir={tmp_path}") as server:
        assert server.post(COMPLETE, {"model": "broken", "prompt": "x"}).status == 404
        assert text(server, "sound")[0] == "sound"


def test_pools_are_sized_to_share_the_cap(folder, room):
    with Server(folder / "a", folder / "b", *room(2)[len(POOL) :]) as server:
        text(server, "b")
        sizes = [model["size"] for model in server.get("/api/ps").json["models"]]
        cap = room(2)[-1] << 20
        assert len(sizes) == 2 and 0.9 * cap < sum(sizes) <= cap


@pytest.mark.parametrize(
    ("names", "flags", "message"),
    [
        ("aa", [], "both named 'a'"),
        ("a", [*POOL, "--max-memory-mib", 1], "--max-memory-mib: a needs"),
    ],
)
def test_refusals_at_start_up(folder, names, flags, message):
    command = [BUILD / "baton", "serve", *[folder / name for name in names], "--port", 0, *flags]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1 and message in done.stderr


def test_chat_embeddings_and_rerank_share_a_port_and_no_model_answers_for_another(folder, tmp_path):
    embedder = tiny_encoders.write_folder(tmp_path / "embedder", "bert")
    ranker = tiny_encoders.write_folder(tmp_path / "ranker", "bert-rank")
    asks = {
        "a": (CHAT, {"messages": user("hi"), "max_tokens": 8, "temperature": 0}, "choices"),
        "embedder": ("/v1/embeddings", {"input": ["kelp", "cold water"]}, "data"),
        "ranker": ("/v1/rerank", {"query": "kelp", "documents": ["sea", "a boat"]}, "results"),
    }
    expected = {}
    for model in (folder / "a", embedder, ranker):
        path, body, key = asks[model.name]
        with Server(model) as alone:
            expected[model.name] = alone.ask(path, **body)[key]
    with Server(embedder, folder / "a", ranker) as server:
        for own, (path, body, key) in asks.items():
            for name in ("gpt-4o", "text-embedding-3-small", "nomic-embed-text"):
                assert server.post(path, body | {"model": name}).status == 404
            for name in (None, own):
                reply = server.ask(path, model=name, **body)
                assert (reply["model"], reply[key]) == (own, expected[own])
            for other in asks.keys() - {own}:
                assert server.post(path, body | {"model": other}).status == 400
        assert loaded(server) == "embedderaranker"


def test_a_request_that_may_not_wait_still_starts_the_load(folder):
    with Server(folder / "a", folder / "b", "--admission-timeout", 0) as server:
        wait_for(lambda: server.post("/tokenize", {"model": "b", "content": "x"}).status == 200)


def test_names_that_no_request_could_tell_apart_are_refused(folder):
    server = Server(f"x={folder / 'a'}", f"X:latest={folder / 'b'}", wait=False)
    try:
        assert server.wait_for_log("are both named|listening on")[0] == "are both named"
    finally:
        server.process.kill()
        server.process.wait()


BULKY = "a" * 30_000  # As a name it is in each chunk, so a few tokens fill a socket's buffers.
LONG = ENDLESS | {"max_tokens": 1500, "seed": 2, "logprobs": 1}


@contextlib.contextmanager
def unread_stream(model, other, *flags, **fields):
    with (
        Server(f"{BULKY}={model}", other, "--admission-timeout", 20, *flags) as server,
        server.send(COMPLETE, LONG | fields) as unread,
    ):
        unread.recv(1, socket.MSG_PEEK)
        yield server, unread


def test_the_stream_of_a_sleeping_model_gets_its_grace(folder, room):
    with unread_stream(folder / "a", folder / "b", *room(1), "--grace", 30) as (server, unread):
        text(server, "b")
        server.process.terminate()
        wait_for(lambda: server.get("/health").status == 503)
        *_, end, last = read_reply(unread).events
        assert (last, end["choices"][0]["finish_reason"]) == ("[DONE]", "length")
        assert server.process.wait(PATIENCE) == 0


def test_a_sessions_next_turn_does_not_keep_an_unread_model(folder, room):
    with unread_stream(folder / "a", folder / "b", *room(1), session_id="s") as (server, unread):
        with server.send(COMPLETE, {"prompt": "x", "max_tokens": 1, "session_id": "s"}) as turn:
            wait_for(lambda: re.search(rb"_waiting_requests\S* 1", server.get("/metrics").data))
            assert text(server, "b")[0] == "b"
            unread.close()
            assert read_reply(turn).status == 200


def test_a_model_may_sleep_while_its_file_is_hashed(folder, room, tmp_path):
    file = tiny_models.write_gguf(tmp_path / "m.gguf", max_position_embeddings=1 << 18)
    os.truncate(file, 3 << 30)
    with unread_stream(file, folder / "b", *room(1), "-v") as (server, _):
        text(server, "b")
        wait_for(lambda: server.log.count("disk cache is ready") > 1 or server.process.poll())


@pytest.mark.parametrize("stages", [[], ["--stages", 2]])
def test_an_unread_stream_delays_only_itself_when_models_must_swap(folder, room, stages):
    name, ask = BULKY, LONG
    flags = [*room(1), *stages, "--admission-timeout", 20]
    with Server(f"{name}={folder / 'a'}", folder / "b", *flags) as server:
        expected = [chunk["choices"] for chunk in server.stream(COMPLETE, **ask)]
        with server.send(COMPLETE, ask) as unread:
            unread.recv(1, socket.MSG_PEEK)
            for model in ("b", name, "b"):
                assert text(server, model)[0] == model
                assert loaded(server) == model
            *chunks, last = read_reply(unread).events
        assert (last, [chunk["choices"] for chunk in chunks]) == ("[DONE]", expected)


def test_an_unread_whole_reply_holds_no_model(folder, room):
    with Server(folder / "a", folder / "b", *room(1), "--admission-timeout", 20) as server:
        with server.send("/tokenize", {"content": "x" * 1_000_000, "with_pieces": True}) as unread:
            unread.recv(1, socket.MSG_PEEK)
            assert text(server, "b")[0] == "b"
            assert len(read_reply(unread).json["tokens"]) == 1_000_000

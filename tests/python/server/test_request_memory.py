"""The memory that all requests share for their bodies, JSON, text work and replies."""

import socket

import pytest

from support.request_memory import FREE, HEAD, KIB, SMALL, assert_refused, held, padded
from support.serving import CHAT, COMPLETE, Server, encode, read_reply, wait_for


def start(server, size, sent):
    connection = server.connect()
    connection.sendall(HEAD + b"Content-Length: %d\r\n\r\n" % size + padded(size)[:sent])
    return connection


@pytest.fixture(scope="module")
def shared(tiny_model):
    flags = ["-c", 256, "-np", 2, "--batch-wait-ms", 60_000, "--request-memory-mib", 1]
    with Server(tiny_model, *flags) as server:
        yield server


@pytest.fixture
def server(shared):
    yield shared
    wait_for(lambda: held(shared) == 0)


def test_a_body_under_way_shuts_out_large_requests_and_no_small_one(server):
    size = 2048 * KIB
    with start(server, size, size - 1) as first:
        wait_for(lambda: held(server) == size - 1 - FREE)
        with start(server, FREE + 1, 0) as only_claimed:
            assert_refused(read_reply(only_claimed))
        with server.connect() as chunked:
            pieces = b"%x\r\n%s\r\n0\r\n\r\n" % (size, padded(size))
            chunked.sendall(HEAD + b"Transfer-Encoding: chunked\r\n\r\n" + pieces)
            assert_refused(read_reply(chunked))
            assert held(server) == size - 1 - FREE
        assert_refused(server.post("/tokenize", SMALL | {"unknown": [{}] * 200}))
        assert server.post("/tokenize", SMALL | {"unknown": '"{},' * 2000}).status == 200
        first.sendall(b" ")
        assert read_reply(first).json == {"tokens": [97]}


def test_a_claim_takes_nothing_and_a_hang_up_gives_all_back(server):
    with start(server, 30 * 1024 * KIB, FREE + 5):
        wait_for(lambda: held(server) == 5)
        assert server.post("/tokenize", padded(FREE + 30 * KIB)).status == 200
        assert_refused(server.post("/tokenize", padded(FREE + 32 * KIB)))


def test_a_waiting_request_holds_only_its_json(server):
    ask = {"prompt": "x", "max_tokens": 1}
    with server.send(COMPLETE, ask | {"unknown": "x" * 2048 * KIB}) as waiting:
        wait_for(server.busy_slots)
        wait_for(lambda: 2048 * KIB < held(server) + FREE < 2052 * KIB)
        assert_refused(server.post("/tokenize", padded(FREE)))
        server.ask(COMPLETE, **ask)
        assert read_reply(waiting).status == 200


def test_an_unread_reply_counts(server):
    with server.send("/tokenize", {"content": "x" * 1024 * KIB, "with_pieces": True}) as unread:
        unread.recv(1, socket.MSG_PEEK)
        assert held(server) > 20 * 1024 * KIB


def test_json_inside_the_strings_of_tool_calls_is_bounded_in_all(server):
    call = {"function": {"name": "f", "arguments": encode({"a": [{}] * 150_000}).decode()}}
    reply = server.post(CHAT, {"messages": [{"role": "assistant", "tool_calls": [call] * 2}]})
    assert reply.status == 400 and "too many JSON values" in reply.json["error"]["message"]


@pytest.mark.parametrize("key", ["name", "description"])
def test_a_namespaces_words_are_not_repeated_without_bound(server, key):
    tools = [{"type": "function", "name": f"f{index}"} for index in range(70)]
    space = {"type": "namespace", "name": "n", "tools": tools} | {key: "x" * 1024 * KIB}
    reply = server.post("/v1/responses", {"input": "x", "tools": [space]})
    assert reply.status == 400 and "past 64 MiB" in reply.json["error"]["message"]

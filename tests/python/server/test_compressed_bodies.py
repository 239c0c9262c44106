"""Request bodies with a Content-Encoding."""

import gzip
import random
import subprocess
import zlib

import pytest

from support.request_memory import FREE, HEAD, KIB, assert_refused, held, padded
from support.routes import ROUTES, body_for, text
from support.serving import Server, encode, program, read_reply, wait_for

MIB = 1024 * KIB


def zstd(data, *flags):
    return subprocess.run([program("zstd"), *flags], input=data, capture_output=True).stdout


CODERS = {
    "gzip": ("gzip", gzip.compress),
    "deflate": ("Deflate", zlib.compress),
    "bare deflate": ("deflate", lambda data: zlib.compress(data)[2:-4]),
    "zstd": ("identity, zstd", zstd),
}
each_coding = pytest.mark.parametrize(("coding", "compress"), CODERS.values(), ids=CODERS)


def post(server, coding, data, path="/tokenize"):
    return server.request("POST", path, data, f"Content-Encoding: {coding}\r\n")


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


@pytest.fixture(scope="module")
def small(tiny_model):
    flags = ["-c", 256, "--max-body-mib", 2, "--request-memory-mib", 1]
    with Server(tiny_model, *flags) as server:
        yield server


@each_coding
def test_every_protocol_takes_one(tiny_server, coding, compress):
    for path, (_, text_of) in ROUTES.items():
        reply = post(tiny_server, coding, compress(encode(body_for(path, {}))), path)
        assert text_of(reply.json) == text(tiny_server, path)


@each_coding
def test_any_pieces_decode_as_the_whole_does(tiny_server, coding, compress):
    rng = random.Random(1)
    body = {"content": "".join(rng.choices(["ebb ", "flow ", "é", "x" * 999], k=400))}
    data = compress(encode(body))
    with tiny_server.connect() as connection:
        connection.sendall(HEAD + f"Content-Encoding: {coding}\r\n".encode())
        connection.sendall(b"Transfer-Encoding: chunked\r\n\r\n")
        while data:
            size = rng.choice([1, 2, 30])
            connection.sendall(chunk(data[:size]))
            data = data[size:]
        connection.sendall(chunk(b""))
        assert read_reply(connection).json == tiny_server.ask("/tokenize", **body)


@pytest.mark.parametrize(("coding", "compress"), [CODERS["gzip"], CODERS["zstd"]])
def test_members_are_joined(small, coding, compress):
    reply = post(small, coding, compress(padded(16 * KIB)[:5]) + compress(padded(16 * KIB + 5)[5:]))
    assert reply.json == {"tokens": [ord("a")]}


@each_coding
def test_the_limit_is_on_the_decoded_size(small, coding, compress):
    assert post(small, coding, compress(padded(2 * MIB))).status == 200
    reply = post(small, coding, compress(padded(2 * MIB + 1)))
    assert reply.status == 413 and "limit of 2 MiB" in reply.json["error"]["message"]


def test_a_bomb_is_not_decoded(small):
    """It would be 50 GiB. Each block of four bytes stands for 128 KiB of spaces."""
    frame = b"\x28\xb5\x2f\xfd\x00\x38" + b"\x02\x00\x10 " * (400 * KIB)
    assert post(small, "zstd", frame).status == 413
    wait_for(lambda: held(small) == 0)


def test_the_decoded_size_counts_against_the_shared_memory(small):
    data = gzip.compress(padded(2 * MIB))
    with small.connect() as first:
        first.sendall(HEAD + b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n" % len(data))
        first.sendall(data[:-1])
        wait_for(lambda: held(small) == 2 * MIB - FREE)
        assert_refused(post(small, "gzip", data))
        assert post(small, "gzip", gzip.compress(padded(KIB))).status == 200
        assert post(small, "zstd", zstd(padded(KIB))).status == 200
        first.sendall(data[-1:])
        assert read_reply(first).status == 200
    wait_for(lambda: held(small) == 0)


@each_coding
def test_damaged_data_is_a_400(small, coding, compress):
    data = compress(padded(99))
    for damaged in [*(data[:size] for size in range(1, len(data))), data + b"junk", padded(99)]:
        reply = post(small, coding, damaged)
        assert reply.status == 400 and "Content-Encoding" in reply.json["error"]["message"]


def test_a_wrong_checksum_and_a_huge_window(small):
    data = gzip.compress(padded(99))
    assert post(small, "gzip", data[:-8] + bytes(4) + data[-4:]).status == 400
    reply = post(small, "zstd", zstd(padded(99), "--long=27"))
    assert reply.status == 400 and b"window" in reply.data


@pytest.mark.parametrize("coding", ["br", "gzip, gzip", "compress"])
def test_another_coding_is_a_415_that_names_it(small, coding):
    reply = post(small, coding, padded(99))
    assert reply.status == 415 and f"'{coding}'" in reply.json["error"]["message"]
    assert reply.headers["Accept-Encoding"] == "gzip, deflate, zstd"
    assert post(small, "identity", padded(99)).status == 200

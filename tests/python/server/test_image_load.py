"""What images may cost the server and its other clients.

Where work must stop, there is far more of it than a test's patience would wait for."""

import json
import os
import re
import socket
import struct
import zlib
from pathlib import Path
from unittest import mock

import pytest
from PIL import Image

from support.image_requests import (
    DIRECT,
    FILES,
    ask,
    by_url,
    encoded_tokens,
    question,
    refusal,
    scores,
)
from support.load import GATHERING
from support.metrics import metric
from support.models import vision_models
from support.models.vision_models import file_of, picture
from support.serving import CHAT, PATIENCE, Server, user, wait_for

ENDINGS = ["hang-up", "signal"]
SMALL = file_of(picture(40, 40))
ROOMY = ["-c", 65536, "--grace", 0]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with mock.patch.object(vision_models, "LAYERS", 16):
        folder = vision_models.write_folder(tmp_path_factory.mktemp("roomy") / "model", "qwen35")
    for name, part, key, value in [
        ("config.json", "text_config", "max_position_embeddings", 65536),
        ("preprocessor_config.json", "size", "longest_edge", 1024 * 1024),
    ]:
        config = json.loads((folder / name).read_text())
        config[part][key] = value
        (folder / name).write_text(json.dumps(config))
    return folder


def blank(side):
    return file_of(Image.new("1", (side, side)))


def let_it_work(server):
    def ticks():
        fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
        return int(fields[11]) + int(fields[12])

    enough = ticks() + os.sysconf("SC_CLK_TCK") // 2
    wait_for(lambda: ticks() > enough)


def end(server, connection, ending):
    """Returns the request's status in the log."""
    if ending == "signal":
        server.stop()
    connection.close()
    return int(server.wait_for_log(rf"POST {CHAT} (\d+)")[1])


@pytest.mark.parametrize("ending", ENDINGS)
def test_checking_many_large_images_stops(model, ending):
    vast = blank(8000)
    files = [vast + bytes(str(number), "ascii") for number in range(500)]
    files.append(vast[:-100])  # Getting as far as this one gives a 400.
    with Server(model, *ROOMY, "--max-images", len(files), "--image-max-tokens", 16) as server:
        connection = server.send(CHAT, {"messages": question(*files)})
        let_it_work(server)
        assert end(server, connection, ending) in (499, 503)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_encoding_stops_within_a_piece(model, device, ending):
    flags = ["--device", device, "--image-max-tokens", 16384]
    with Server(model, *ROOMY, *flags) as server:
        connection = server.send(CHAT, {"messages": question(blank(1024))})
        wait_for(server.busy_slots)
        let_it_work(server)
        assert end(server, connection, ending) in (499, 503)
        if ending == "hang-up":
            after = scores(ask(server, question(SMALL)))
            assert encoded_tokens(server) == 25
            with Server(model, *ROOMY, *flags) as fresh:
                assert scores(ask(fresh, question(SMALL))) == after


def test_a_piece_goes_on_for_another_request_that_holds_its_image(model):
    body = {"messages": question(blank(200)), "max_tokens": 1}
    with Server(model, *ROOMY) as server:
        with server.send(CHAT, body):
            wait_for(server.busy_slots)
            staying = server.send(CHAT, body)
            wait_for(lambda: len(server.busy_slots()) == 2 or encoded_tokens(server))
        with staying:
            assert staying.recv(12) == b"HTTP/1.1 200"
        assert encoded_tokens(server) == 625


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_fetch_stops(model, ending):
    with (
        socket.create_server(("127.0.0.1", 0)) as site,
        Server(model, *ROOMY, "--allow-image-urls", env=DIRECT) as server,
    ):
        site.settimeout(PATIENCE)
        url = f"http://127.0.0.1:{site.getsockname()[1]}"
        connection = server.send(CHAT, {"messages": user([by_url(url)])})
        with site.accept()[0] as silent:
            assert end(server, connection, ending) in (499, 503)  # Its time limit gives a 400.
            while silent.recv(4096):
                pass


def test_a_small_file_cannot_hide_a_long_task(model):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 8, 8, 0, 0, 0, 0))
    swollen = SMALL[:8] + header + chunk(b"IDAT", zlib.compress(bytes(100 << 20)))
    plain = FILES["exif-6"]
    marked = plain[:2] + b"\xff\xe1\0\2" * (2 << 20) + plain[2:]
    with Server(model) as server:
        assert "far more data than pixels" in refusal(server, question(swollen))
        assert scores(ask(server, question(marked))) == scores(ask(server, question(plain)))


def test_the_files_of_a_waiting_request_are_counted(model):
    padded = SMALL + bytes(8 << 20)
    with (
        Server(model, "-c", 512, "--grace", 0, *GATHERING) as server,
        server.send(CHAT, {"messages": question(padded)}),
    ):
        wait_for(server.busy_slots)
        # Its base64 in the JSON, the request's file, and the engine's copy.
        assert metric(server, "http_request_bytes") > 3 * len(padded)


def test_memory_does_not_follow_the_files_that_have_been_seen(model):
    def resident_mib():
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(re.search(r"RssAnon:\s+(\d+)", status)[1]) >> 10

    with Server(model, "-c", 512, "--no-disk-cache") as server:
        for number in range(50):
            padded = SMALL + bytes([number]) * (1 << 20)
            ask(server, question(padded), 1, cache_salt=str(number % 3))
            if number == 9:
                before = resident_mib()
        assert resident_mib() - before < 20

"""Runs `baton serve` for a test, and talks to it over plain sockets.

with Server(model, "-c", 512) as server:
    reply = server.post("/v1/completions", {"prompt": "x", "max_tokens": 4})
"""

import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.paths import BUILD

PATIENCE = 180  # Seconds. Only a hang should ever reach it.
USUAL = ["-t", 1, "--seed", 1]  # So that no test passes or fails by chance.
CHAT = "/v1/chat/completions"
COMPLETE = "/v1/completions"


def user(text):
    return [{"role": "user", "content": text}]


def program(name):
    """Its path. The test is skipped if there is none."""
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def wait_for(condition):
    """Returns the first true result."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)
    return result


def strict_json(data):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(data.decode("utf-8"), parse_constant=refuse)


def encode(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    data: bytes

    @property
    def json(self):
        assert self.headers["Content-Type"] == "application/json"
        return strict_json(self.data)

    @property
    def events(self):
        """Each `data:` line of a stream, parsed; "[DONE]" stays a string."""
        assert self.headers["Content-Type"] == "text/event-stream"
        *blocks, rest = self.data.split(b"\n\n")
        assert rest == b""
        blocks = [block for block in blocks if not block.startswith(b":")]
        assert all(block.startswith(b"data: ") and b"\n" not in block for block in blocks)
        return ["[DONE]" if b == b"data: [DONE]" else strict_json(b[6:]) for b in blocks]


def read_reply(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    with response:
        return Reply(response.status, response.headers, response.read())


class Server:
    """Leaving the `with` block stops it, and checks that it exits with 0."""

    def __init__(self, model, *flags, port=0, wait=True, env=None, prefix=(), command=None):
        if {"--hosts", "--hostfile"} & set(flags) and not (BUILD / "baton-stage").exists():
            pytest.skip("baton-stage is built only where MPI is installed")
        self.folder = tempfile.TemporaryDirectory()
        self.log_path = Path(self.folder.name) / "log"
        command = [
            *prefix,
            *(command or [BUILD / "baton"]),
            "serve",
            model,
            "--port",
            port,
            *USUAL,
            *flags,
        ]
        # Most tests compare bits, so a machine's GPU is used only where they ask for it.
        defaults = {"BATON_CACHE_DIR": self.folder.name, "LLAMA_ARG_DEVICE": "cpu"}
        environment = os.environ | defaults | (env or {})
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [str(part) for part in command], stdout=log, stderr=log, env=environment
            )
        self.port = port
        try:
            if wait:
                self.port = int(self.wait_for_log(r"listening on https?://\S+:(\d+)")[1])
        except BaseException:
            self.process.kill()
            raise
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        try:
            if failure is None:
                self.stop()
            else:
                print(self.log[-4000:])
        finally:
            self.process.kill()
            self.process.wait()
            self.folder.cleanup()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(PATIENCE) == 0, self.log[-4000:]

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def wait_for_log(self, pattern):
        def found():
            running = self.process.poll() is None
            match = re.search(pattern, self.log)
            assert match or running, self.log[-4000:]
            return match

        return wait_for(found)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)

    def send(self, path, body=b"", method="POST", headers=""):
        """Sends a request and returns its socket, with the reply unread."""
        data = encode(body)
        head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n"
        connection = self.connect()
        connection.sendall(f"{head}{headers}\r\n".encode() + data)
        return connection

    def request(self, method, path, body=b"", headers=""):
        with self.send(path, body, method, headers) as connection:
            return read_reply(connection)

    def get(self, path):
        return self.request("GET", path)

    def post(self, path, body):
        return self.request("POST", path, body)

    def ask(self, path, **body):
        """The JSON of a reply that must be a 200."""
        reply = self.post(path, body)
        assert reply.status == 200, reply.data
        return reply.json

    def stream(self, path, **body):
        """The chunks of a stream that must end well."""
        reply = self.post(path, body | {"stream": True})
        assert reply.status == 200, reply.data
        *chunks, last = reply.events
        assert last == "[DONE]"
        return chunks

    def busy_slots(self):
        return [slot for slot in self.get("/slots").json if slot["phase"] != "idle"]

    def client(self):
        """The official client, which never retries."""
        import openai

        transport = openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key="none", max_retries=0, http_client=transport
        )

"""An OpenAI-compatible server on loopback that records its requests and computes nothing.

As a program, it serves on the port given until it is stopped.
"""

import json
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

VOCABULARY = 1000


def event(value, newline="\n"):
    return f"data: {json.dumps(value)}{newline}{newline}"


def usage(body, **changes):
    counts = {"prompt_tokens": len(body["prompt"]), "completion_tokens": body["max_tokens"]}
    return {"choices": [], "usage": counts | changes}


def plain_reply(body):
    pieces = [event({"choices": [{"text": "x"}], "usage": None})] * body["max_tokens"]
    return 200, [*pieces, event(usage(body)), "data: [DONE]\n\n"]


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def send(self, status, pieces):
        with suppress(ConnectionError):
            self.send_response(status)
            self.end_headers()
            for piece in pieces:
                self.wfile.write(piece.encode())

    def do_GET(self):
        self.send(200 if self.path == "/v1/models" else 404, [self.server.listing])

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.send(*self.server.reply(body) if self.path == "/v1/completions" else (404, []))


class MockCompletions(ThreadingHTTPServer):
    """`reply` takes a request's body, and gives a status and the pieces to write."""

    request_queue_size = 64

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.listing = json.dumps({"data": [{"id": "mock", "meta": {"n_vocab": VOCABULARY}}]})
        self.reply = plain_reply
        self.bodies = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


if __name__ == "__main__":
    MockCompletions(int(sys.argv[1])).serve_forever()

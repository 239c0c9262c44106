"""The plug-in protocol, against a scripted plug-in that also breaks it in every way it can."""

import json
import os
import socket
import socketserver
import threading
from collections import Counter
from contextlib import suppress

import pytest

from support.serving import COMPLETE, PATIENCE, Server, wait_for
from support.skips import excused

LENGTH = 30
LETTERS = {str(token): 100 for token in range(ord("a"), ord("z") + 1)}
PROMPT = [7, 7, 7, 9]
ASK = {"prompt": PROMPT, "max_tokens": LENGTH, "temperature": 1, "seed": 5, "logprobs": 1}
ASK |= {"logit_bias": LETTERS}
HANG_UP = object()


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        plugin = self.server
        heard = plugin.heard  # An old connection's last messages must not reach the next test.
        plugin.connections.append(self.connection)
        with suppress(OSError):
            for line in self.rfile:
                message = json.loads(line)
                heard.append(message)
                if message["type"] not in ("hello", "propose"):
                    continue
                answer = plugin.greeting if message["type"] == "hello" else plugin.script(message)
                if answer is HANG_UP:
                    return
                self.wfile.write(answer if type(answer) is bytes else encode(answer))


def encode(answer):
    return json.dumps(answer).encode() + b"\n"


class Plugin(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, path, expected):
        super().__init__(str(path), Handler)
        self.expected = expected
        self.truth = PROMPT + list(expected[0]["text"].encode())
        self.connections = []
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def reset(self):
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.heard, self.script, self.greeting = [], self.right, {"version": 1}

    def right(self, query):
        start = query["committed_count"]
        decision = query["request_id"] * 1000 + start
        return {"tokens": self.truth[start : start + query["max_count"]], "decision": decision}

    def of_type(self, *types):
        return [message for message in self.heard if message["type"] in types]

    def accepted(self, server, **more):
        reply = server.ask(COMPLETE, **ASK, **more)
        assert reply["choices"] == self.expected
        return reply["usage"]["completion_tokens_details"]["accepted_prediction_tokens"]

    def settlements(self):
        """Waits for the end, and checks that each decision of `right` was settled once."""
        wait_for(lambda: self.of_type("end"))
        settled = self.of_type("report", "discard")
        made = [self.right(query)["decision"] for query in self.of_type("propose")]
        assert Counter(message["decision"] for message in settled) == Counter(made)
        return settled


@pytest.fixture(scope="module")
def listener(tiny_server, tmp_path_factory):
    expected = tiny_server.ask(COMPLETE, **ASK)["choices"]
    with Plugin(tmp_path_factory.mktemp("plug") / "s", expected) as plugin:
        yield plugin
        plugin.shutdown()


@pytest.fixture
def plugin(listener):
    listener.reset()
    return listener


def serve(model, plugin, deadline_ms):
    flags = ["--spec", "plugin", "--spec-plugin", plugin.server_address, "--spec-fixed"]
    return Server(
        model, "-c", 512, "-v", *flags, "--spec-max", 4, "--spec-deadline-ms", deadline_ms
    )


@pytest.fixture(scope="module")
def server(tiny_model, listener):
    with serve(tiny_model, listener, 1000 * PATIENCE) as server:
        yield server


def test_the_messages(server, plugin):
    def once_wrong(query):
        answer = plugin.right(query) | {"outcome": "from the table", "elapsed_ms": 1.5, "new": 1}
        answer["tokens"][2] += query["decode_step"] == 0
        return answer

    plugin.script = lambda query: (
        once_wrong(query) if query["max_count"] > 2 else plugin.right(query)
    )
    assert plugin.accepted(server, session_id="mine") > 20
    reports, queries = plugin.settlements(), plugin.of_type("propose")
    about = {"request_id": queries[0]["request_id"], "choice": 0}
    hello = plugin.heard[0]
    assert hello.pop("vocabulary_size") > 256
    assert hello == {"type": "hello", "version": 1, "model": "tiny"}
    assert 0 < queries[0].pop("time_left_ms") <= 1000 * PATIENCE
    assert queries[0] == about | {
        "type": "propose",
        "session_id": "mine",
        "prompt_count": 4,
        "decode_step": 0,
        "committed_count": 5,
        "tokens_left": LENGTH - 1,
        "max_count": 4,
        "fresh": plugin.truth[:5],
    }
    assert reports[0].pop("propose_ms") > 0 and reports[0].pop("verify_ms") > 0
    assert reports[0] == about | {
        "type": "report",
        "decision": about["request_id"] * 1000 + 5,
        "disposition": "mismatch",
        "committed": plugin.truth[5:8],
        "proposed": 4,
        "accepted": 2,
        "verified_rows": 3,
        "trimmed_rows": 2,
    }
    assert reports[1]["disposition"] == "all_accepted"
    told = [token for query in queries for token in query["fresh"]]
    assert told == plugin.truth[: queries[-1]["committed_count"]]
    assert plugin.heard[-1] == about | {"type": "end"}
    assert 'says "from the table" after 1.50 ms' in server.log


@pytest.mark.parametrize(
    "change, reason",
    [
        ({"tokens": [1] * 5}, "invalid_tokens"),
        ({"tokens": [1] * 5000}, "invalid_tokens"),
        *[({"tokens": [bad]}, "invalid_tokens") for bad in (-1, 9999, 2**32, 2**64 - 1, "a", 1.5)],
        ({"tokens": [None]}, "invalid_tokens"),
        ({"position": 1}, "position_mismatch"),
        ({"position": "5"}, "position_mismatch"),
    ],
)
def test_a_bad_offer_is_discarded(server, plugin, change, reason):
    plugin.script = lambda query: plugin.right(query) | change
    assert plugin.accepted(server) == 0
    assert [message["reason"] for message in plugin.settlements()] == [reason] * (LENGTH - 2)


@pytest.mark.parametrize(
    "answer, logged",
    [
        (HANG_UP, "the plug-in hung up"),
        ({"error": "no table"}, 'failed with "no table"'),
        ({"tokens": 1}, "'tokens' must be an array"),
        ({"tokens": [1]}, "'decision' must be a whole number"),
        ([], "holds no JSON object"),
        (b"\xff{\n", "failed with"),
        (b"{}\n{}\n", "spoke out of turn"),
        pytest.param(b" " * (2 << 20), "longer than 1 MiB", id="endless"),
    ],
)
def test_a_broken_answer_costs_one_request_its_guesses(server, plugin, answer, logged):
    before = len(server.log)
    plugin.script = lambda query: answer if query["decode_step"] == 2 else plugin.right(query)
    assert plugin.accepted(server) == 8
    assert logged in server.log[before:] and server.log[before:].count(": disabled") == 1
    plugin.script = plugin.right
    assert plugin.accepted(server) > 20


@pytest.mark.parametrize(
    "greeting, logged",
    [({"version": 2}, '{"version": 1}'), ({"error": "wrong model"}, "wrong model")],
)
def test_a_plugin_may_refuse_or_be_refused(server, plugin, greeting, logged):
    plugin.greeting = greeting
    assert plugin.accepted(server) == 0
    assert logged in server.log and not plugin.of_type("propose")


@pytest.mark.skipif(os.geteuid() != 0, reason=excused("listening as another user needs root"))
def test_another_user_is_told_nothing_in_a_folder_open_to_all(
    tiny_model, listener, tmp_path_factory
):
    folder = tmp_path_factory.mktemp("open")
    folder.chmod(0o1777)
    with Plugin(folder / "s", listener.expected) as other:
        os.seteuid(65534)
        try:
            other.socket.listen()  # A connection reports whoever called this last.
        finally:
            os.seteuid(0)
        with serve(tiny_model, other, 1000 * PATIENCE) as server:
            assert other.accepted(server) == 0
            assert "another user listens" in server.log and not other.heard
            folder.chmod(0o755)
            assert other.accepted(server) > 20
        other.shutdown()


def test_a_hang_delays_nobody_and_its_answer_is_discarded(tiny_model, plugin):
    released = threading.Event()
    plugin.script = lambda query: released.wait(PATIENCE) and plugin.right(query)
    with serve(tiny_model, plugin, 100) as server:
        wait_for(lambda: plugin.accepted(server) or plugin.of_type("propose"))
        late = server.log.count(": late")
        assert plugin.accepted(server) == 0
        assert server.log.count(": late") == late > 0
        released.set()
        assert [message["reason"] for message in plugin.settlements()] == ["late"]
        wait_for(lambda: plugin.accepted(server))

        released.clear()
        wait_for(lambda: plugin.accepted(server) == 0 and plugin.heard[-1]["type"] == "propose")
        server.stop()
        assert "closing without it" in server.log
    released.set()

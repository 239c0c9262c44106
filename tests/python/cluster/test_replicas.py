"""examples/haproxy.cfg, in front of two real servers."""

import copy
import shutil
import socket
import subprocess
from contextlib import ExitStack

import pytest
from network import SEARCH_PATH

from support.paths import ROOT
from support.serving import COMPLETE, Server, wait_for

HAPROXY = shutil.which("haproxy", path=SEARCH_PATH)
EXAMPLE = ROOT / "examples/haproxy.cfg"


@pytest.fixture
def replicas(tiny_model, tmp_path):
    """The balancer, and the servers by name."""
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(Server(tiny_model, "-a", name)) for name in ("one", "two")
        }
        entrance = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        text = EXAMPLE.read_text().replace("127.0.0.1:8000", f"fd@{entrance.fileno()}")
        text = text.replace(":8081", f":{servers['one'].port}")
        (tmp_path / "haproxy.cfg").write_text(text.replace(":8082", f":{servers['two'].port}"))
        command = [HAPROXY, "-db", "-f", tmp_path / "haproxy.cfg"]
        process = stack.enter_context(subprocess.Popen(command, pass_fds=[entrance.fileno()]))
        stack.callback(process.kill)
        balancer = copy.copy(servers["one"])
        balancer.port = entrance.getsockname()[1]
        entrance.close()
        yield balancer, servers


@pytest.mark.skipif(not HAPROXY, reason="haproxy is not installed")
def test_a_conversation_stays_with_its_cache_until_its_replica_leaves(replicas):
    balancer, servers = replicas

    def turn(session, length):
        """Who answered, and how much was cached. Sessions name themselves in each way in turn."""
        body = {"prompt": [65 + session] * length, "max_tokens": 1, "padding": " " * 100_000}
        way = ["session_id", "prompt_cache_key", None][session % 3]
        body |= {way: f"s{session}"} if way else {}
        header = "" if way else f"X-Session-Id: s{session}\r\n"
        reply = balancer.request("POST", COMPLETE, body, header)
        if reply.status != 200:
            return None, 0
        return reply.json["model"], reply.json["usage"]["prompt_tokens_details"]["cached_tokens"]

    # An odd number, so that taking turns would send every second request elsewhere.
    homes = [turn(session, 100)[0] for session in range(7)]
    assert set(homes) == {"one", "two"}
    assert [turn(session, 120) for session in range(7)] == [(home, 100) for home in homes]

    endless = {"prompt": "x", "ignore_eos": True, "stream": True}
    with balancer.send(COMPLETE, endless) as stream, stream.makefile("rb") as lines:
        assert any(line.startswith(b"data: ") for line in lines)
    wait_for(lambda: not any(server.busy_slots() for server in servers.values()))

    servers["one"].stop()
    assert wait_for(lambda: turn(homes.index("one"), 140)[0]) == "two"

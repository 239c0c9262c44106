"""The command line, and the life of `baton serve`."""

import re
import signal
import socket
import threading

import pytest

from support.command import baton
from support.manual import flag_tables
from support.mock_hub import REPO, MockHub
from support.paths import BUILD
from support.serving import COMPLETE, PATIENCE, Server, user, wait_for


@pytest.fixture
def hub(tiny_model):
    with MockHub() as mock:
        mock.files = {path.name: path.read_bytes() for path in tiny_model.iterdir()}
        yield mock


@pytest.fixture
def environment(hub, tmp_path):
    variables = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "", "no_proxy": "127.0.0.1"}
    return variables | {"HF_HUB_CACHE": str(tmp_path), "HF_TOKEN": "unused"}


def test_version_and_commands():
    assert re.fullmatch(r"baton \d+\.\d+\.\d+\n", baton("--version").stdout)
    assert baton("serve", "--version").stdout == baton("--version").stdout
    assert re.search(r"serve .*\n +\w+ ", baton("--help").stdout)
    assert baton("help", "run").stdout == baton("run", "--help").stdout != baton("help").stdout
    assert baton().returncode == baton("sevre").returncode == 2


def test_the_manual_has_every_flag_and_default():
    manual = flag_tables(without="performance.md")  # Which has those of `baton bench`.
    rows = re.findall(
        r"^  (?:-\w+, )?(--[\w-]+).*?(?:\[(.*)\])?$", baton("serve", "-h").stdout, re.M
    )
    first_cells = " ".join(re.findall(r"^\| (`[^|]*)", manual, re.M))
    assert {name for name, _ in rows} == set(re.findall(r"--[\w-]+", first_cells))
    for name, default in rows:
        assert not default or re.search(rf"`{name}\b[^|]*\| {re.escape(default)} \|", manual), name


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *[
            (["-c", text], "--ctx-size")
            for text in ["4k", "-1", "1.5", "0x10", " 5", "1e3", "", "4294967297", "9" * 400]
        ],
        *[(["--grace", text], "--grace") for text in ["nan", "inf", "-1", "1e999", "1s", "."]],
        (["--port=65536"], "--port: '65536' is not a whole number from 0 to 65535"),
        (["-np", "1025"], "-np, --parallel"),
        (["--prefill-chunk", "0"], "--prefill-chunk"),
        (["--quant", "q3"], "--quant: 'q3' is not one of auto|none|q8_0|q4_0"),
        (["--host"], "--host: needs a value"),
        (["--alias", "--port", "1"], "--alias: needs a value"),
        (["--verbose=1"], "takes no value"),
        (["--por", "1"], "unknown flag --por"),
        (["-"], "unknown flag -"),
    ],
)
def test_bad_flags(arguments, message):
    done = baton("serve", *arguments)
    assert done.returncode == 2 and message in done.stderr


def test_a_command_takes_only_its_own_flags():
    assert "unknown flag --port" in baton("pull", "--port", 1).stderr
    assert "'b' is one word too many" in baton("pull", "-m", "a", "b").stderr
    assert "--port" not in baton("pull", "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--prefill-policy", "fast"], "error: --prefill-policy is 'fast'"),
        (["--prefill-start", 64, "--prefill-max", 32], "--prefill-start"),
        (["--device", "abacus"], "abacus"),
        (["--chat-template-file", "absent.jinja"], "--chat-template-file: absent.jinja"),
        (["--chat-template-file", BUILD / "baton"], "not UTF-8 text"),
    ],
)
def test_failures_at_start_up(tiny_model, arguments, message):
    done = baton("serve", "-m", tiny_model, "--port", 0, *arguments)
    assert done.returncode == 1 and message in done.stderr


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ([], "ibm-granite/granite-4.0-350m (HF_HUB_OFFLINE is set)"),
        (["models/absent.gguf"], "models/absent.gguf: No such file"),
        (["./absent"], "./absent: No such file"),
    ],
)
def test_a_missing_model(model, message):
    done = baton("serve", *model, "--port", 0)
    assert done.returncode == 1 and message in done.stderr


def test_a_port_in_use_is_found_before_any_download():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = baton("serve", REPO, "--port", port)
    assert done.returncode == 1 and str(port) in done.stderr and REPO not in done.stderr


def test_flags_reach_the_server(tiny_model, tmp_path):
    template = tmp_path / "template"
    template.write_text("<{{ messages[0].content }}>")
    flags = ["--ctx-size=512", "-np", 3, "-a", "pet", "--chat-template-file", template]
    with Server(tiny_model, *flags, "--quant", "none", "-ctv", "q8_0") as server:
        assert server.get("/v1/models").json["data"][0]["id"] == "pet"
        assert server.ask("/apply-template", messages=user("x"))["prompt"] == "<x>"
        assert re.search(r"model +pet .*\n.*weights +F32\n.*context +512 .* 3 slots", server.log)
        assert re.search(r"memory +\d+ KiB of weights.*f16 keys, q8_0 values", server.log)


def test_serving_from_the_hub_and_then_without_it(hub, environment):
    with Server(f"{REPO}:q4_0", env=environment) as server:
        assert "Q4_0, quantised on load" in server.log
        assert server.get("/v1/models").json["data"][0]["id"] == REPO
    hub.requests.clear()
    with Server(REPO, env=environment) as server:
        assert "Q8_0, quantised on load" in server.log
        assert server.ask(COMPLETE, prompt="x", max_tokens=1)["usage"]["completion_tokens"] == 1
    assert hub.requests == []


def test_a_signal_during_a_download(hub, environment):
    over = threading.Event()
    hub.faults["model.safetensors"] = [lambda _: over.wait(PATIENCE)]
    with Server(REPO, wait=False, env=environment) as server:
        wait_for(hub.ranges)
        server.stop()
        assert "listening" not in server.log
    over.set()


def test_an_interrupt_drains_and_a_second_signal_kills(tiny_model):
    server = Server(tiny_model, "--grace", 1000)
    try:
        with server.send(COMPLETE, {"prompt": "x", "max_tokens": -1, "ignore_eos": True}):
            wait_for(server.busy_slots)
            server.process.send_signal(signal.SIGINT)
            server.wait_for_log("stopping")
            server.process.send_signal(signal.SIGTERM)
            assert server.process.wait(PATIENCE) == -signal.SIGTERM
    finally:
        server.process.kill()

"""`baton connect`. Each output is read as its client would read it, and its URL is then used."""

import json
import socket
import subprocess
import tomllib
import urllib.parse

import pytest
import yaml

from support.mock_hub import MockHub
from support.paths import BUILD
from support.serving import PATIENCE, Server, user

NAME = 'org/it\'s "odd" $(exit 1) `x` \\ #1: é%m'


@pytest.fixture(scope="module")
def server(tiny_model):
    with Server(tiny_model, "-c", 4096, "--alias", NAME) as running:
        yield running


def connect(*arguments):
    command = [BUILD / "baton", "connect", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


def settings(client, server):
    done = connect(client, "--port", server.port)
    assert done.returncode == 0, done.stderr
    return done.stdout


def exported(script, home):
    shell = ["sh", "-ec", f"{script}\nenv -0"]
    done = subprocess.run(shell, env={"HOME": home}, capture_output=True, text=True, check=True)
    return dict(line.split("=", 1) for line in done.stdout.split("\0")[:-1])


def assert_answers(server, base, route, model):
    url = urllib.parse.urlsplit(base + route)
    assert f"{url.scheme}://{url.netloc}" == server.url and url.path.count("/v1") == 1
    ask = {"model": model, "messages": user("x"), "input": "x"}
    assert server.ask(url.path, **ask, max_tokens=1, max_output_tokens=1)["model"] == model


def test_claude(server, tmp_path):
    variables = exported(settings("claude", server), tmp_path)
    model = variables["ANTHROPIC_MODEL"]
    assert_answers(server, variables["ANTHROPIC_BASE_URL"], "/v1/messages", model)
    assert variables["ANTHROPIC_DEFAULT_HAIKU_MODEL"] == NAME and variables["ANTHROPIC_AUTH_TOKEN"]
    assert variables["CLAUDE_CODE_AUTO_COMPACT_WINDOW"] == "4096"
    for timeout in ("API_TIMEOUT_MS", "CLAUDE_STREAM_IDLE_TIMEOUT_MS"):
        assert int(variables[timeout]) > 600_000


def test_codex(server):
    config = tomllib.loads(settings("codex", server))
    provider = config["model_providers"][config["model_provider"]]
    assert_answers(server, provider["base_url"], f"/{provider['wire_api']}", config["model"])
    assert config["model_auto_compact_token_limit"] < config["model_context_window"] == 4096


def test_opencode(server):
    config = json.loads(settings("opencode", server))
    name, model = config["model"].split("/", 1)
    options = config["provider"][name]["options"]
    assert_answers(server, options["baseURL"], "/chat/completions", model)
    assert options["includeUsage"] and options["supportsStructuredOutputs"]
    assert config["provider"][name]["models"][model]["limit"] == {"context": 4096, "output": 1024}


def test_aider(server, tmp_path):
    variables = exported(settings("aider", server), tmp_path)
    model = variables["AIDER_MODEL"]
    base = variables["OPENAI_API_BASE"]
    assert_answers(server, base, "/chat/completions", model.removeprefix("openai/"))
    with open(variables["AIDER_MODEL_METADATA_FILE"], encoding="utf-8") as file:
        facts = json.load(file)[model]
    assert facts["max_input_tokens"] + facts["max_output_tokens"] == 4096


def test_continue(server):
    (model,) = yaml.safe_load(settings("continue", server))["models"]
    assert_answers(server, model["apiBase"], "/chat/completions", model["model"])
    assert model["defaultCompletionOptions"]["contextLength"] == 4096


def test_open_webui(server, tmp_path):
    variables = exported(settings("open-webui", server), tmp_path)
    base = variables["OPENAI_API_BASE_URL"]
    assert_answers(server, base, "/chat/completions", variables["DEFAULT_MODELS"])


def test_ways_to_name_the_server(server):
    expected = settings("codex", server)
    for url in (server.url, f"{server.url}/v1/", f"127.0.0.1:{server.port}"):
        assert connect("codex", url).stdout == expected
    assert connect("codex", "--host", "0.0.0.0", "--port", server.port).stdout == expected


def test_only_an_agent_is_warned_of_a_short_context(server):
    assert "4096 tokens" in connect("claude", server.url).stderr
    assert "4096 tokens" not in connect("open-webui", server.url).stderr


def test_failures_print_no_settings(server):
    with socket.socket() as unused, MockHub() as other:
        unused.bind(("127.0.0.1", 0))
        for arguments, status, words in [
            ([], 2, "needs one of: claude codex "),
            (["emacs"], 2, "'emacs' is not one of: claude codex "),
            (["codex", server.url, server.url], 2, "one word too many"),
            (["codex", "--port", unused.getsockname()[1]], 1, "start 'baton serve' first"),
            (["codex", f"{server.url}/below"], 1, "there is no route"),
            (["codex", other.url], 1, "is no baton server"),
        ]:
            done = connect(*arguments)
            assert (done.returncode, done.stdout) == (status, "") and words in done.stderr

"""/metrics as a real Prometheus reads it, and the logs."""

import json
import re
import socket
import subprocess
import urllib.parse
import urllib.request

import pytest

from support.serving import CHAT, COMPLETE, Server, program, user, wait_for

ODD_NAME = 'odd "name" \\ é'


@pytest.fixture(scope="module")
def worked(tiny_model):
    """A server that has answered three requests alike, and the sums of their usage."""
    with Server(tiny_model, "--alias", ODD_NAME, "--api-key", "k", "--spec-fixed") as server:
        client = server.client().with_options(api_key="k")
        asked = {"model": "any", "prompt": "a b c " * 30, "logit_bias": {"65": 100}}
        usages = [client.completions.create(**asked, max_tokens=20).usage for _ in range(3)]
        assert server.get("/v1/models").status == 401
        yield server, usages


def test_promtool_finds_no_fault(worked):
    text = worked[0].request("GET", "/metrics", headers="x-api-key: k\r\n").data
    done = subprocess.run(
        [program("promtool"), "check", "metrics"], input=text, capture_output=True
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")


@pytest.fixture
def query(worked, tmp_path):
    job = {"job_name": "baton", "scrape_interval": "1s", "authorization": {"credentials": "k"}}
    job["static_configs"] = [{"targets": [f"127.0.0.1:{worked[0].port}"]}]
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    url, log = f"http://{address}/api/v1/query", tmp_path / "log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, f"--web.listen-address={address}"], cwd=tmp_path, stderr=output
        )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(expression):
        with opener.open(f"{url}?{urllib.parse.urlencode({'query': expression})}") as reply:
            return [float(row["value"][1]) for row in json.load(reply)["data"]["result"]]

    try:
        wait_for(lambda: "ready to receive" in log.read_text())
        assert wait_for(lambda: ask("up")) == [1]
        yield ask
    finally:
        process.kill()
        process.wait()


def test_prometheus_sees_what_the_clients_were_told(worked, query):
    usages = worked[1]
    cached = sum(usage.prompt_tokens_details.cached_tokens for usage in usages)
    accepted = sum(usage.completion_tokens_details.accepted_prediction_tokens for usage in usages)
    assert cached > 0 and accepted > 0
    for name, value in {
        "prompt_tokens_total": sum(usage.prompt_tokens for usage in usages),
        "cached_tokens_total": cached,
        "generated_tokens_total": 60,
        "spec_accepted_tokens_total": accepted,
        "queue_seconds_count": 3,
        "first_token_seconds_count": 3,
        "token_gap_seconds_count": 57,
        "running_sequences": 0,
        "kv_used_tokens": 0,
        "pauses_total": 0,
        "healthy": 1,
        "stage_ready": 1,
    }.items():
        assert query(f"baton_{name}{{model={json.dumps(ODD_NAME)}}}") == [value], name
    assert query('baton_http_requests_total{code="401"}') == [1]
    assert query("baton_kv_idle_tokens")[0] > 0
    assert query("histogram_quantile(0.5, baton_token_gap_seconds_bucket)")[0] > 0
    assert query("baton_first_token_seconds_sum - baton_queue_seconds_sum")[0] > 0


def test_json_logs_name_the_request_and_never_its_text(tiny_model):
    with Server(tiny_model, "--log-format", "json", "-v", wait=False) as server:
        server.port = int(server.wait_for_log(r'listening on http://[\d.]+:(\d+)"')[1])
        body = {"messages": user("a private matter"), "max_tokens": 3, "ignore_eos": True}
        own = server.post(CHAT, body)
        given = server.request("POST", CHAT, body | {"stream": True}, "X-Request-Id: mine-1\r\n")
        odd = server.request("POST", CHAT, {"messages": "private"}, 'X-Request-Id: a"b\r\n')
        server.get("/%0a%ff")
        server.stop()
        lines = [json.loads(line) for line in server.log.splitlines()]
        assert "private" not in server.log
    assert all(re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:]{8}\.\d{3}Z", line["time"]) for line in lines)
    ended = {line["request_id"]: line for line in lines if "status" in line}
    assert len(ended) == 4 and given.headers["X-Request-Id"] == "mine-1"
    assert ended["mine-1"]["generated_tokens"] == 3 and ended["mine-1"]["model"] == "tiny"
    assert ended[own.headers["X-Request-Id"]]["prompt_tokens"] == own.json["usage"]["prompt_tokens"]
    assert ended[odd.headers["X-Request-Id"]]["status"] == 400


def test_prompts_are_logged_on_request(tiny_model):
    with Server(tiny_model, "--log-prompts") as server:
        server.ask(COMPLETE, prompt="one\ntwo" + "!" * 3000, max_tokens=1)
        assert 'prompt: "one\\ntwo' + "!" * 3000 in server.log

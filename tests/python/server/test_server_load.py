"""Many clients, impatient clients, queues, the cache and shutdown, over HTTP."""

import contextlib
import http.client
import select
import signal
import socket
import subprocess

import openai
import pytest

from support.load import ENDLESS, ROOMY, running
from support.models.tiny_models import random_tokens
from support.paths import BUILD
from support.serving import CHAT, COMPLETE, PATIENCE, Server, read_reply, user, wait_for

BULKY = ["--alias", "m" * 50_000]  # It is in each chunk, so a few tokens fill a socket's buffers.
SHORT = {"prompt": "x", "max_tokens": 2, "ignore_eos": True}


@contextlib.contextmanager
def unread(server, **body):
    """A stream that has begun, and whose client reads nothing."""
    with server.send(COMPLETE, ENDLESS | {"stream": True} | body) as connection:
        connection.recv(1, socket.MSG_PEEK)
        yield connection


def scored(server, prompt, **body):
    ask = {"seed": 3, "max_tokens": 30, "ignore_eos": True, "logprobs": 2} | body
    reply = server.ask(COMPLETE, prompt=prompt, **ask)
    return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.fixture(scope="module")
def one_slot(tiny_model):
    """With room for one waiting request."""
    with Server(tiny_model, *ROOMY, "-np", 1, "--queue-limit", 1) as server:
        yield server


@pytest.fixture(scope="module")
def roomy(tiny_model):
    with Server(tiny_model, *ROOMY, "-np", 4) as server:
        yield server


@pytest.fixture(autouse=True)
def ends_idle(request):
    """No test leaves work behind on a server that it shares."""
    names = [name for name in ("one_slot", "roomy") if name in request.fixturenames]
    servers = [request.getfixturevalue(name) for name in names]
    yield
    for server in servers:
        wait_for(lambda server=server: not server.busy_slots())


# ---- Hang-ups and timers ----


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("phase", ["decode", "prefill"])
def test_a_hang_up_frees_the_slot(one_slot, stream, phase):
    with running(one_slot, phase, stream=stream):
        pass
    wait_for(lambda: not one_slot.busy_slots())
    assert one_slot.ask(COMPLETE, **SHORT)["usage"]["completion_tokens"] == 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_is_a_429_until_a_waiting_client_leaves(one_slot, stream):
    def one_of_two_is_refused():
        pair = [one_slot.send(COMPLETE, ENDLESS | {"stream": stream}) for _ in range(2)]
        start = one_slot.log.count(" 499 ")
        (refused,) = wait_for(lambda: select.select(pair, [], [], 1)[0])
        reply = read_reply(refused)
        assert (reply.status, reply.json["error"]["code"]) == (429, "rate_limit_exceeded")
        assert int(reply.headers["Retry-After"]) >= 1
        assert one_slot.get("/health").status == 200
        for connection in pair:
            connection.close()
        wait_for(lambda: one_slot.log.count(" 499 ") > start)

    with running(one_slot):
        for _ in range(3):
            one_of_two_is_refused()


def test_prefill_before_a_hang_up_serves_the_retry(roomy):
    prompt = random_tokens(200_000, seed=4)
    with running(roomy, prompt=prompt):
        wait_for(lambda: roomy.busy_slots()[0]["computed_tokens"] >= 1024)
    wait_for(lambda: not roomy.busy_slots())
    assert roomy.ask("/v1/fit", prompt=prompt)["cached_tokens"] >= 1024


def test_a_hang_up_ends_a_render(tiny_model, tmp_path):
    """Left alone, it would reach the step limit, which is a 400."""
    loop = "{% for _ in range(100000 if endless else 1) %}"
    template = tmp_path / "template.jinja"
    template.write_text(loop * 2 + "{% endfor %}" * 2 + "{{ messages[0].content }}")
    body = {"messages": user("x"), "chat_template_kwargs": {"endless": True}}
    with Server(tiny_model, "-c", 256, "--chat-template-file", template) as server:
        with server.send(CHAT, body) as connection:
            connection.shutdown(socket.SHUT_WR)
            assert server.wait_for_log(rf"POST {CHAT} (\d+)")[1] == "499"


def test_timers_run_only_while_waiting_on_the_client(tiny_model):
    with Server(tiny_model, *ROOMY, "-np", 2, "--timeout", 1, "--heartbeat", 0) as server:
        with running(server) as whole, unread(server, prompt=[2] * 120_000):
            queued = server.send(COMPLETE, SHORT)
            for start, answer in (
                (b"", b""),
                (b"GET /hea", b""),
                (b"POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n{", b"HTTP/1.1 408"),
            ):
                with server.connect() as silent, silent.makefile("rb") as received:
                    silent.sendall(start)
                    assert received.read()[:12] == answer
            assert len(server.busy_slots()) == 2
            whole.close()
            assert read_reply(queued).json["timings"]["queue_ms"] > 1000


def test_a_client_that_never_reads_holds_up_nobody_and_is_dropped(tiny_model):
    with Server(tiny_model, *ROOMY, *BULKY, "-np", 1, "--timeout", 1) as server:
        with unread(server):
            assert server.ask(COMPLETE, **SHORT)["usage"]["completion_tokens"] == 2
            server.wait_for_log(" 499 ")
            wait_for(lambda: not server.busy_slots())


def test_one_connection_serves_many_requests(tiny_server):
    with tiny_server.connect() as connection:
        for body in [
            b'{"prompt":"x","max_tokens":2,"stream":true}',
            b"{",
            b'{"prompt":"x","n":-1}',
        ]:
            head = b"POST /completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
            connection.sendall(head % len(body) + body)
            assert read_reply(connection).status == (200 if b"stream" in body else 400)


def test_past_the_connection_limit_comes_a_503(tiny_model):
    with Server(tiny_model, "-c", 256, "--max-connections", 4) as server:
        with contextlib.ExitStack() as idle:
            for _ in range(4):
                idle.enter_context(server.connect())
            reply = server.post(COMPLETE, SHORT)
            assert reply.status == 503 and "4 connections" in reply.json["error"]["message"]
            assert (reply.headers["Retry-After"], reply.headers["Connection"]) == ("1", "close")
        wait_for(lambda: server.get("/health").status == 200)


# ---- Waiting ----


@pytest.mark.parametrize("stream", [False, True])
def test_a_wait_past_the_admission_timeout_is_a_429(tiny_model, stream):
    with Server(tiny_model, *ROOMY, "-np", 1, "--admission-timeout", 0.1) as server:
        with running(server), pytest.raises(openai.RateLimitError) as caught:
            server.client().chat.completions.create(model="x", messages=user("x"), stream=stream)
    assert int(caught.value.response.headers["Retry-After"]) >= 1
    assert "KV token budget" in caught.value.message


@pytest.mark.parametrize(("stream", "beats"), [(False, b"1\r\n \r\n"), (True, b": waiting\n\n")])
def test_heartbeats_carry_a_long_wait(tiny_model, stream, beats):
    with Server(tiny_model, *ROOMY, "-np", 1, "--header-wait", 0.05, "--heartbeat", 0.02) as server:
        with running(server):
            waiting = server.send(COMPLETE, SHORT | {"stream": stream})
            wait_for(lambda: waiting.recv(1 << 16, socket.MSG_PEEK).count(beats) >= 3)
        reply = read_reply(waiting)
    assert (reply.events[-2] if stream else reply.json)["timings"]["predicted_n"] == 2


def test_a_timeout_after_heartbeats_is_an_error_that_clients_raise(tiny_model):
    flags = ["-np", 1, "--header-wait", 0, "--heartbeat", 0.02, "--admission-timeout", 0.5]
    with Server(tiny_model, *ROOMY, *flags) as server, running(server):
        create = server.client().chat.completions.create
        stream = create(model="x", messages=user("x"), stream=True)
        with pytest.raises(openai.APIError, match="KV token budget"):
            list(stream)
        with pytest.raises(openai.APIConnectionError):
            create(model="x", messages=user("x"))
        with pytest.raises(http.client.IncompleteRead) as caught:
            server.post(COMPLETE, SHORT)
        assert b"rate_limit_exceeded" in caught.value.partial


def test_fit_reports_the_reservation(tiny_server, roomy):
    assert tiny_server.ask("/v1/fit", prompt=[9] * 400, max_tokens=128) == {
        "prompt_tokens": 400,
        "reserved_tokens": 528,
        "cached_tokens": 0,
        "fits": True,
        "fits_now": True,
    }
    assert roomy.ask("/v1/fit", prompt=[9] * 4506, max_tokens=4096)["reserved_tokens"] == 5018
    assert not tiny_server.ask("/v1/fit", messages=user("x" * 3000))["fits"]
    with running(roomy, prompt=[8] * 200_000):
        report = roomy.ask("/v1/fit", prompt=[9] * 100_000)
        assert (report["fits"], report["fits_now"]) == (True, False)


def test_slots_can_be_resized_under_a_running_request(tiny_model):
    with Server(tiny_model, *ROOMY, "-np", 1) as server:
        (slot,) = server.get("/slots").json
        assert (slot["id"], slot["phase"], slot["is_processing"]) == (0, "idle", False)
        with running(server), server.send(COMPLETE, SHORT) as waiting:
            assert server.ask("/slots", count=3) == {"count": 3}
            assert read_reply(waiting).status == 200
            assert len(server.get("/slots").json) == 3
            with running(server, "decode"):
                server.ask("/slots", count=1)
                _, before = server.busy_slots()
                goal = before["generated_tokens"] + 3
                wait_for(lambda: server.busy_slots()[1]["generated_tokens"] > goal)
        wait_for(lambda: len(server.get("/slots").json) == 1)


def test_a_sessions_requests_take_turns_and_others_pass(roomy):
    with running(roomy, session_id="a"):
        waiting = roomy.send(COMPLETE, SHORT | {"session_id": "a"})
        roomy.ask(COMPLETE, **SHORT, session_id="b", prompt_cache_key="k")
        roomy.ask(COMPLETE, **SHORT, session_id="a", cache_salt="another tenant")
        assert not select.select([waiting], [], [], 0.1)[0]
    assert read_reply(waiting).status == 200


def test_a_stream_goes_on_while_a_long_prompt_is_read(roomy):
    def progress():
        slots = sorted(roomy.busy_slots(), key=lambda slot: slot["request_id"])
        assert slots[1]["phase"] == "prefill"
        return slots[0]["generated_tokens"]

    with running(roomy, "decode"), running(roomy, prompt=[7] * 200_000):
        before = progress()
        wait_for(lambda: progress() > before + 3)


# ---- Exactness and load ----


def test_a_cache_hit_changes_only_the_count(roomy):
    prompt = random_tokens(600, seed=1)
    cold, cached = scored(roomy, prompt)
    assert cached == 0
    warm, cached = scored(roomy, prompt)
    assert warm == cold and 500 < cached < 600
    assert scored(roomy, prompt[:300] + [0] * 50, cache_salt="other")[1] == 0
    half, cached = scored(roomy, prompt, cache_salt="other")
    assert half == cold and 200 < cached <= 300


def test_two_hundred_requests_wanting_ten_times_the_pool(tiny_model):
    prompts = [random_tokens(20 + index % 23, seed=index) for index in range(200)]
    with Server(tiny_model, "-c", 1024, "-np", 32, "--queue-limit", 200) as server:
        alone = [scored(server, prompt, cache_salt="alone")[0] for prompt in prompts]
        ask = {"seed": 3, "max_tokens": 30, "ignore_eos": True, "logprobs": 2}
        connections = [server.send(COMPLETE, ask | {"prompt": prompt}) for prompt in prompts]
        assert server.get("/health").status == 200
        assert [read_reply(connection).json["choices"] for connection in connections] == alone
        assert server.ask("/v1/fit", prompt=[1] * 1023)["fits_now"]


def test_only_the_excess_over_the_queue_limit_is_refused(tiny_model):
    with Server(tiny_model, *ROOMY, "-np", 1, "--queue-limit", 150) as server:
        with running(server):
            connections = [server.send(COMPLETE, SHORT) for _ in range(200)]
            wait_for(lambda: server.log.count(" 429 ") >= 50)
            assert server.get("/health").status == 200
        statuses = [read_reply(connection).status for connection in connections]
    assert (statuses.count(200), statuses.count(429)) == (150, 50)


def test_replies_that_outgrow_the_pool_all_finish_unchanged(tiny_model):
    """All three are admitted on 562 tokens each, and together grow to 3,750."""
    ask = {"prompt": [random_tokens(50, seed=index) for index in range(3)], "seed": 1}
    ask |= {"max_tokens": 1200, "ignore_eos": True}
    with Server(tiny_model, "-c", 2048, "-np", 1) as server:
        in_turn = server.ask(COMPLETE, **ask)["choices"]
        server.ask("/slots", count=3)
        parts = [chunk["choices"][0] for chunk in server.stream(COMPLETE, **ask)]
    first_end = next(at for at, part in enumerate(parts) if part["finish_reason"])
    assert {part["index"] for part in parts[:first_end]} == {0, 1, 2}
    for choice in in_turn:
        assert "".join(p["text"] for p in parts if p["index"] == choice["index"]) == choice["text"]


def test_the_pool_is_whole_after_many_finished_and_abandoned_requests(tiny_model):
    with Server(tiny_model, "-c", 512) as server:
        for index in range(60):
            body = {"prompt": random_tokens(200, seed=index), "max_tokens": 5, "stream": True}
            with server.send(COMPLETE, body) as connection:
                assert index % 2 or read_reply(connection).events[-1] == "[DONE]"
        assert server.ask(COMPLETE, prompt=[1] * 511)["usage"]["total_tokens"] == 512


# ---- Starting and stopping ----


def test_health_is_503_until_the_model_has_loaded(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}", "no_proxy": "*"}
        hub |= {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        silent_hub.settimeout(PATIENCE)
        with Server("owner/model", port=port, wait=False, env=hub) as server:
            with silent_hub.accept()[0]:
                for reply in (server.get("/health"), server.post(CHAT, {})):
                    assert reply.status == 503 and "loading" in reply.json["error"]["message"]
                    assert reply.headers["Retry-After"] == "1"
                server.stop()


def test_a_port_in_use_is_named(tiny_server, tiny_model):
    command = [BUILD / "baton", "serve", tiny_model, "--port", str(tiny_server.port)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 1 and f"port {tiny_server.port}" in result.stderr


def test_sigterm_lets_a_running_reply_finish(tiny_model):
    flags = [*BULKY, "--grace", PATIENCE]
    with Server(tiny_model, *ROOMY, *flags) as server, server.connect():
        with unread(server, max_tokens=800, logit_bias={65: 100}) as stream:
            server.process.send_signal(signal.SIGTERM)
            wait_for(lambda: server.get("/health").status == 503)
            *_, last, done = read_reply(stream).events
        assert (last["timings"]["predicted_n"], done) == (800, "[DONE]")
        assert server.process.wait(PATIENCE) == 0


def test_sigterm_refuses_new_work_and_ends_the_rest_after_the_grace(tiny_model):
    with Server(tiny_model, *ROOMY, "-np", 2, "--grace", 2) as server:
        with running(server, session_id="s") as whole, unread(server) as stream:
            queued = server.send(COMPLETE, SHORT | {"stream": True, "session_id": "s"})
            server.process.send_signal(signal.SIGTERM)
            assert read_reply(queued).status == 503
            assert server.get("/health").status == server.post(COMPLETE, SHORT).status == 503
            *chunks, last = read_reply(stream).events
            assert last["error"]["code"] == "unavailable"
            assert {chunk["choices"][0]["finish_reason"] for chunk in chunks} <= {None}
            assert read_reply(whole).status == 503
        assert server.process.wait(PATIENCE) == 0

"""API keys, TLS, the Host and Origin checks, and the limits on a request's time."""

import http.client
import re
import socket
import ssl
import subprocess
import time

import anthropic
import openai
import pytest

from support.certificates import make_identity
from support.paths import BUILD
from support.serving import COMPLETE, PATIENCE, Server, read_reply, user
from support.skips import excused

BODY = {"prompt": "x", "max_tokens": 1}


def raw(server, head):
    with server.connect() as connection:
        connection.sendall(f"{head}\r\n\r\n".encode())
        return read_reply(connection)


def refusal_at_start(model, *flags):
    command = [BUILD / "baton", "serve", model, "--port", "0", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1
    return done.stderr


@pytest.fixture(scope="module")
def locked(tiny_model, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys"
    keys.write_bytes(b"\xef\xbb\xbffiled\r\n\r\n# retired\r\n  'with,comma' \r\n")
    with Server(tiny_model, "--api-key", "one, two", "--api-key-file", keys) as server:
        yield server


@pytest.mark.parametrize("key", ["one", "two", "filed", "with,comma"])
@pytest.mark.parametrize("header", ["Authorization: Bearer", "authorization: bearer", "X-Api-Key:"])
def test_every_key_in_every_header(locked, header, key):
    assert locked.request("POST", COMPLETE, BODY, f"{header} {key}\r\n").status == 200


@pytest.mark.parametrize(
    "header",
    [
        *[f"Authorization: Bearer {key}" for key in ["", "on", "one2", "ONE", "one, two", "with"]],
        *["Authorization: Basic one", "Authorization: one", "x-api-key: # retired", "x-api-key:"],
    ],
)
def test_wrong_keys(locked, header):
    reply = locked.request("POST", COMPLETE, BODY, f"{header}\r\n")
    assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_only_health_and_the_page_are_open(locked):
    auth = "x-api-key: one\r\n"
    paths = locked.request("GET", "/openapi.json", headers=auth).json["paths"]
    for path, methods in paths.items():
        for method in methods:
            expected = 200 if path in ("/health", "/") else 401
            assert locked.request(method.upper(), path, {}).status == expected, path
    assert locked.get("/web/main.js").status == 200
    assert locked.get("/nothing").status == 401
    for path in ["/web/../metrics", "/web/%2e%2e/v1/models", "/web//etc/passwd"]:
        assert locked.get(path).status == 404


def test_a_stranger_is_refused_before_sending_a_body(locked):
    assert raw(locked, f"POST {COMPLETE} HTTP/1.1\r\nContent-Length: 9999999").status == 401


def test_official_clients_know_the_refusal(locked):
    with pytest.raises(openai.AuthenticationError):
        locked.client().models.list()
    assert locked.client().with_options(api_key="two").models.list().data
    transport = anthropic.DefaultHttpxClient(trust_env=False)
    client = anthropic.Anthropic(base_url=locked.url, api_key="no", http_client=transport)
    with pytest.raises(anthropic.AuthenticationError):
        client.messages.count_tokens(model="any", messages=user("x"))
    assert client.with_options(api_key="filed").messages.count_tokens(model="x", messages=user("x"))
    assert not re.search("filed|two", locked.log)


def test_connect_passes_the_key_on(locked):
    command = [BUILD / "baton", "connect", "aider", locked.url]
    done = subprocess.run(command, env={"BATON_API_KEY": "two"}, capture_output=True, text=True)
    assert "OPENAI_API_KEY='two'" in done.stdout
    assert "API key" in subprocess.run(command, env={}, capture_output=True, text=True).stderr


@pytest.mark.parametrize("variable", ["BATON_API_KEY", "LLAMA_API_KEY", "VLLM_API_KEY"])
def test_keys_from_the_environment(tiny_model, variable):
    with Server(tiny_model, env={variable: "secret"}) as server:
        assert server.get("/metrics").status == 401
        assert server.request("GET", "/metrics", headers="x-api-key: secret\r\n").status == 200


@pytest.mark.parametrize(
    ("content", "message"), [(b"# none\n", "holds no key"), ("key".encode("utf-16-le"), "UTF-16")]
)
def test_a_key_file_without_keys_never_opens_the_server(tiny_model, tmp_path, content, message):
    (tmp_path / "keys").write_bytes(content)
    assert message in refusal_at_start(tiny_model, "--api-key-file", tmp_path / "keys")
    assert "holds no key" in refusal_at_start(tiny_model, "--api-key", " , ")


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *[(host, 200) for host in ["localhost:1", "LOCALHOST.", "a.localhost", "127.0.0.1:8080"]],
        *[(host, 200) for host in ["[::1]:80", "192.0.2.1", "host.docker.internal"]],
        *[(host, 403) for host in ["site.example", "localhost.example", "127.0.0.1.example"]],
        *[
            (host, 403)
            for host in ["localhost:80@site.example", "xlocalhost", "[site.example]", "a" * 999]
        ],
    ],
)
def test_hosts(tiny_server, host, status):
    assert raw(tiny_server, f"GET /health HTTP/1.1\r\nHost: {host}").status == status


@pytest.mark.parametrize(
    ("origin", "allowed"),
    [
        *[
            (origin, True)
            for origin in ["http://localhost:3000", "https://127.0.0.1", "http://[::1]"]
        ],
        *[
            (origin, False)
            for origin in ["https://site.example", "null", "http://localhost.example"]
        ],
        *[
            (origin, False)
            for origin in ["http://192.0.2.1", "app://localhost", "http://127.example"]
        ],
    ],
)
def test_origins(tiny_server, origin, allowed):
    reply = tiny_server.request("POST", COMPLETE, BODY, f"Origin: {origin}\r\n")
    assert reply.status == (200 if allowed else 403)
    assert reply.headers["Access-Control-Allow-Origin"] == (origin if allowed else None)


def test_a_preflight_needs_no_key(locked):
    headers = "Origin: http://localhost:3000\r\nAccess-Control-Request-Method: POST\r\n"
    headers += "Access-Control-Request-Headers: authorization\r\n"
    reply = locked.request("OPTIONS", COMPLETE, headers=headers)
    assert (reply.status, reply.headers["Access-Control-Allow-Headers"]) == (204, "authorization")
    assert locked.request("POST", COMPLETE, BODY, headers).status == 401


def test_allowing_more(tiny_model):
    flags = ["--allow-host", "*.lan,proxy", "--allow-origin", "https://site.example/, app://*"]
    with Server(tiny_model, *flags) as server:
        for host, origin, status in [
            ("box.lan:8080", "http://box.lan:8080", 200),
            ("proxy", "https://site.example", 200),
            ("proxy", "app://notes", 200),
            ("box.lan", "http://other.lan", 403),
            ("lan", "https://site.example", 403),
        ]:
            head = f"GET /health HTTP/1.1\r\nHost: {host}\r\nOrigin: {origin}"
            assert raw(server, head).status == status, (host, origin)


def test_listening_beyond_loopback_warns_unless_there_is_a_key(tiny_model, tiny_server):
    """In a network namespace of its own, where nobody can reach it."""
    prefix = ["unshare", "--user", "--map-root-user", "--net"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode != 0:
        pytest.skip(excused("network namespaces cannot be made here"))
    for flags, warns in [([], True), (["--api-key", "k"], False)]:
        with Server(tiny_model, "--host", "0.0.0.0", *flags, prefix=prefix) as server:
            assert ("warning: anyone who can reach" in server.log) == warns
    assert "anyone" not in tiny_server.log


def test_extra_ports(tiny_model):
    with Server(tiny_model, "--extra-ports", "0,0") as server:
        ports = re.findall(r"also at +http://\S+:(\d+)", server.log)
        assert len(set(ports)) == 2
        for server.port in map(int, ports):
            assert server.post(COMPLETE, BODY).status == 200
    assert "--extra-ports" in refusal_at_start(tiny_model, "--extra-ports", "1x")


def test_tls(tiny_model, tmp_path):
    certificate, key = make_identity(tmp_path, "own")
    with Server(tiny_model, "--ssl-cert-file", certificate, "--ssl-key-file", key) as server:
        trust = ssl.create_default_context(cafile=certificate)
        transport = openai.DefaultHttpxClient(trust_env=False, verify=trust)
        url = f"https://127.0.0.1:{server.port}/v1"
        client = openai.OpenAI(base_url=url, api_key="none", http_client=transport)
        asked = {"model": "any", "prompt": "x", "stream": True, "extra_body": {"ignore_eos": True}}
        chunks = list(client.completions.create(**asked, max_tokens=50))
        assert chunks[-1].choices[0].finish_reason == "length"
        with client.completions.create(**asked, max_tokens=200_000) as endless:
            next(endless)
        server.wait_for_log("499.*the client left")
        with pytest.raises((OSError, http.client.HTTPException)):
            server.get("/health")


def test_tls_files_that_are_wrong(tiny_model, tmp_path):
    certificate, key = make_identity(tmp_path, "own")
    _, other_key = make_identity(tmp_path, "other")
    for flags, message in [
        (["--ssl-key-file", key], "--ssl-cert-file: is needed too"),
        (["--ssl-cert-file", certificate, "--ssl-key-file", other_key], "is not the key of"),
        (["--ssl-cert-file", key, "--ssl-key-file", key], "holds no PEM certificate"),
        (["--ssl-cert-file", certificate, "--ssl-key-file", certificate], "no PEM private key"),
    ]:
        assert message in refusal_at_start(tiny_model, *flags)


@pytest.mark.parametrize(
    ("flag", "start"),
    [
        ("--header-timeout", "GET /health HTTP/1.1\r\nX-Slow: "),
        ("--body-timeout", f"POST {COMPLETE} HTTP/1.1\r\nContent-Length: 999999\r\n\r\n"),
    ],
)
def test_a_trickle_gets_408(tiny_model, flag, start):
    with Server(tiny_model, flag, 0.3) as server, server.connect() as connection:
        connection.sendall(start.encode())
        deadline = time.monotonic() + 20  # Far short of the limit on silence.
        connection.settimeout(0.05)
        while time.monotonic() < deadline:
            try:
                assert connection.recv(99, socket.MSG_PEEK).startswith(b"HTTP/1.1 408")
                return
            except TimeoutError:
                connection.sendall(b" ")
        pytest.fail("it was never refused")

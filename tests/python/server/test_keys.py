"""Key files as people write them, and what one key can learn of another or do to it."""

import base64
import random
import subprocess
import uuid

import pytest

from support.models.tiny_models import random_tokens
from support.paths import BUILD
from support.serving import COMPLETE, PATIENCE, Server, read_reply, wait_for

SHORT = {"prompt": "x", "max_tokens": 1}


def bearer(key):
    return f"Authorization: Bearer {key}\r\n"


def test_lines_that_people_type(tiny_model, tmp_path):
    lines = {
        "sk-1  # laptop": "sk-1",
        "sk-2\t#desk, top": "sk-2",
        '"sk-3"': "sk-3",
        "'sk-4', # old": "sk-4",
        "sk-5,": "sk-5",
        "c2stNg==": "c2stNg==",
        '"a b,#c"': "a b,#c",
        "'p@ss!w0rd$'": "p@ss!w0rd$",
        '"****"': "****",
    }
    (tmp_path / "keys").write_text("# Keys\n\n" + "\n".join(lines))
    flags = ["--api-key-file", tmp_path / "keys", "--api-key", "'sk-7', \"sk-8\""]
    with Server(tiny_model, "-c", 256, *flags) as server:
        for key in [*lines.values(), "sk-7", "sk-8"]:
            assert server.request("POST", COMPLETE, SHORT, bearer(key)).status == 200, key
        for key in ["sk-1  # laptop", "laptop", "# Keys", '"sk-3"', "sk-5,", "a"]:
            assert server.request("POST", COMPLETE, SHORT, bearer(key)).status == 401, key


def generated_keys():
    rng = random.Random(0)
    for size in [16, 24, 32, 48] * 100:
        data = rng.randbytes(size)
        plain, safe = base64.b64encode(data).decode(), base64.urlsafe_b64encode(data).decode()
        bare = safe.rstrip("=")
        yield from [data.hex(), str(uuid.UUID(bytes=data[:16])), plain, plain.rstrip("="), safe]
        yield from [bare, f"eyJhbGciOiJIUzI1NiJ9.e30.{bare}", f"sk-proj-{bare}", f"sk-{plain}"]


def test_generated_keys_and_passwords_need_no_quotes(tiny_model, tmp_path):
    keys = [*generated_keys(), "//79/Pv6+fj39vX08/Lx8A=="]
    assert all(any(mark in key for key in keys) for mark in ["+", "//", "=="])
    (tmp_path / "keys").write_text("\n".join(keys))
    passwords = ["p@ss!w0rd$", "x7;K(q)#2", "$ecret1", "[open", "id:secret"]
    flags = ["--api-key-file", tmp_path / "keys", "--api-key", ",".join([*passwords, "'a;b'"])]
    with Server(tiny_model, "-c", 256, *flags) as server:
        for key in [*keys, *passwords, "a;b"]:
            assert server.request("GET", "/v1/models", headers=bearer(key)).status == 200, key


def refusal_at_start(model, *flags, **options):
    command = [BUILD / "baton", "serve", model, "--port", "0", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE / 6, **options)
    assert done.returncode == 1 and "secret" not in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    "line",
    [
        *["secret,laptop", "secret, other", "secret laptop", "secret#laptop", "secret // laptop"],
        *["laptop: secret", "laptop:secret", "API_KEY=secret", "API_KEY=", "Bearer secret"],
        *["- secret", '["secret"]', '"secret', '"secret" laptop', "“secret”", '""', "secret;"],
        *["//laptop", "---", "secret\u00a0", "secret(laptop)", "secret-1//laptop", "secret\\n"],
        *["api_key=", "API_KEY_2=", "LITELLM_API_KEY=", "Credentials=", "key=", "====", "////"],
        *[
            "****",
            "--",
            "____",
            "...",
            "/*",
            "*/",
            "--old--",
            "sk-...",
            "sk-",
            "/etc/baton/secrets",
        ],
        *["$MY_KEY", "${MY_KEY}", "%MY_KEY%", "<secret>", "AbCd" * 8 + "//laptop", "//MyOldKey12"],
    ],
)
def test_an_ambiguous_line_is_refused_by_number(tiny_model, tmp_path, line):
    (tmp_path / "keys").write_bytes(f"good\r\n\r\n{line}\r\n".encode())
    assert "line 3 " in refusal_at_start(tiny_model, "--api-key-file", tmp_path / "keys")


@pytest.mark.parametrize("variable", ["BATON_API_KEY", "BATON_ADMIN_KEY"])
@pytest.mark.parametrize(
    "items",
    [
        *["secret-1;secret-2", "secret|other", "secret;", "[secret-1,secret-2]", "{secret}"],
        *['["secret","other"]', "(secret, other) ", "“secret”", "$MY_KEY", "${key}", "****"],
    ],
)
def test_an_ambiguous_item_is_refused_by_number(tiny_model, variable, items):
    assert "item 1 " in refusal_at_start(tiny_model, env={variable: items})
    assert "item 2 " in refusal_at_start(tiny_model, env={variable: f"good,{items}"})


@pytest.fixture(scope="module")
def team(tiny_model):
    flags = ["--api-key", "ann,bob", "--admin-key", "root", "-np", 2, "--queue-limit", 2]
    with Server(tiny_model, "-c", 1 << 18, *flags) as server:
        yield server


def slots(server, key):
    listed = server.request("GET", "/slots", headers=bearer(key)).json
    return [slot for slot in listed if slot["is_processing"]]


def test_no_key_sees_what_another_has_sent(team):
    ask = {"prompt": random_tokens(300), "max_tokens": 1, "session_id": "s", "cache_salt": "salt"}

    def cached(key):
        fit = team.request("POST", "/v1/fit", ask, bearer(key)).json["cached_tokens"]
        usage = team.request("POST", COMPLETE, ask, f"x-api-key: {key}\r\n").json["usage"]
        return fit, usage["prompt_tokens_details"]["cached_tokens"]

    assert [cached(key) for key in ("ann", "bob", "root", "ann")] == [(0, 0)] * 3 + [(299, 299)]


def test_keys_share_no_file_of_the_disk_cache(tiny_model, tmp_path):
    ask = {"prompt": random_tokens(300), "max_tokens": 1}
    flags = ["-c", 1024, "--api-key", "ann,bob", "--disk-cache-min-tokens", 32]
    for keys, expected in [(["ann"], [0]), (["bob", "ann"], [0, 288])]:
        with Server(tiny_model, *flags, env={"BATON_CACHE_DIR": str(tmp_path)}) as server:
            replies = [server.request("POST", COMPLETE, ask, bearer(key)).json for key in keys]
        assert [reply["timings"]["cache_n"] for reply in replies] == expected


def test_keys_take_turns_and_see_only_their_own_slots(team):
    def long(number):
        return {"prompt": [number] * 100_000, "max_tokens": 1}

    def waiting(count):
        metrics = team.request("GET", "/metrics", headers=bearer("root")).data
        return f'baton_waiting_requests{{model="tiny"}} {count}\n'.encode() in metrics

    held = []
    try:
        for number in range(4):
            held.append(team.send(COMPLETE, long(number), headers=bearer("ann")))
            wait_for(lambda: len(slots(team, "root")) == min(len(held), 2))
            wait_for(lambda: waiting(max(len(held) - 2, 0)))
        assert team.request("POST", COMPLETE, SHORT, bearer("ann")).status == 429
        assert team.request("POST", COMPLETE, SHORT, bearer("bob")).status == 200
        wait_for(lambda: len(slots(team, "root")) == 2)
        for key, visible in [("ann", True), ("root", True), ("bob", False)]:
            assert ["prompt_tokens" in slot for slot in slots(team, key)] == [visible] * 2

        held.append(team.send(COMPLETE, long(4), headers=bearer("bob")))
        wait_for(lambda: any("prompt_tokens" in slot for slot in slots(team, "bob")))
        held.append(team.send(COMPLETE, SHORT, headers=bearer("bob")))
        assert read_reply(held[3]).status == 429  # The queue is full, and ann has most of it.
    finally:
        for connection in held:
            connection.close()
    wait_for(lambda: not slots(team, "root"))


def test_only_an_admin_sees_the_totals_of_several_keys(team, tiny_model):
    def sees(server, key):
        metrics = server.request("GET", "/metrics", headers=bearer(key))
        (stage,) = server.request("GET", "/v1/topology", headers=bearer(key)).json["stages"]
        assert metrics.status == 200 or (metrics.status == 403 and b"--admin-key" in metrics.data)
        return b"generated_tokens_total" in metrics.data, "timings" in stage

    assert [sees(team, key) for key in ("ann", "root")] == [(False, False), (True, True)]
    for flags in (["--api-key", "ann,ann", "--admin-key", "root"], ["--admin-key", "root,toor"]):
        with Server(tiny_model, "-c", 256, *flags) as server:
            assert sees(server, "ann") == (True, True)


def test_connect_needs_no_admin_and_reads_quotes(team):
    command = [BUILD / "baton", "connect", "aider", "--port", str(team.port)]
    env = {"BATON_API_KEY": '"ann", bob'}
    assert "OPENAI_API_KEY='ann'" in subprocess.check_output(command, env=env, text=True)


def test_only_an_admin_changes_the_slots(team, tiny_model):
    def resize(server, key):
        return server.request("POST", "/slots", {"count": 2}, bearer(key))

    assert [resize(team, key).status for key in ("ann", "root", "eve")] == [403, 200, 401]
    with Server(tiny_model, "-c", 256, "--api-key", "ann") as server:
        reply = resize(server, "ann")
        assert reply.status == 403 and b"--admin-key" in reply.data
    with Server(tiny_model, "-c", 256, env={"BATON_ADMIN_KEY": "root"}) as server:
        assert [resize(server, key).status for key in ("eve", "root")] == [403, 200]
        assert server.post(COMPLETE, SHORT).status == 200

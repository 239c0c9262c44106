"""The disk cache as a user meets it: restarts, crashes, neighbours, and `baton cache`."""

import json
import os
import random
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import BUILD, COMPLETE, PATIENCE, Server, wait_for

EAGER = ("--disk-cache-min-tokens", 64)
LENGTH = 330
RESTORED = 320


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "new" / "cache"


def pages(cache):
    return [path for path in cache.glob("kv/*.kv") if path.stat().st_size > 1024]


def serve(model, cache, *flags):
    """A server that has hashed its model, or has no cache to hash it for."""
    server = Server(model, *EAGER, "-v", *flags, env={"BATON_CACHE_DIR": str(cache)})
    if "disk     off" not in server.log:
        server.wait_for_log("the disk cache is ready")
    return server


def ask(server, topic, length=LENGTH, **more):
    """The reply with its logprobs, and the tokens that were cached."""
    prompt = random.Random(topic).choices(range(256), k=length)
    body = {"prompt": prompt, "max_tokens": 6, "seed": 1, "logprobs": 2, "ignore_eos": True}
    reply = server.ask(COMPLETE, **body, **more)
    return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def visit(model, cache, *flags, **more):
    with serve(model, cache, *flags) as server:
        return ask(server, 0, **more)


def baton(environment, *arguments):
    command = [BUILD / "baton", *arguments]
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=PATIENCE
    )


def test_a_restart_keeps_private_files_without_the_salt(tiny_model, cache):
    salt = "a tenant's secret"
    cold, cached = visit(tiny_model, cache, cache_salt=salt)
    assert cached == 0
    assert visit(tiny_model, cache, cache_salt=salt) == (cold, RESTORED)
    assert visit(tiny_model, cache, "--no-disk-cache", cache_salt=salt) == (cold, 0)
    assert visit(tiny_model, cache) == (cold, 0)
    assert {path.stat().st_mode & 0o777 for path in [cache, cache / "kv"]} == {0o700}
    assert {path.stat().st_mode & 0o777 for path in cache.glob("kv/*")} == {0o600}
    assert not any(salt.encode() in path.read_bytes() for path in cache.glob("kv/*"))


def test_the_defaults_save_a_real_models_long_prompt_only(real_model, tmp_path):
    environment = {"BATON_CACHE_DIR": "", "XDG_CACHE_HOME": str(tmp_path)}
    with Server(real_model, "-v", env=environment) as server:
        server.wait_for_log("the disk cache is ready")
        ask(server, 1, length=100)
        cold, _ = ask(server, 0, length=288)
    assert len(pages(tmp_path / "baton")) == 9
    with Server(real_model, env=environment) as server:
        assert ask(server, 0, length=288) == (cold, 287)


def test_the_quantisation_device_and_settings_are_in_the_key(tiny_model, cache, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    assert visit(model, cache, "--device", "reference")[1] == 0
    for flags in [["--quant", "q4_0"], ["--quant", "none"], []]:
        assert visit(model, cache, "--device", "cpu-portable", *flags)[1] == 0, flags
    window = {"model_type": "mistral", "architectures": ["MistralForCausalLM"]}
    changes = [{"rope_theta": 9999.5}, {"rms_norm_eps": 3e-5}]
    for change in [*changes, window | {"sliding_window": 99}, window | {"sliding_window": 98}, {}]:
        (model / "config.json").write_text(json.dumps(config | change))
        assert visit(model, cache, "--device", "cpu-portable")[1] == (0 if change else RESTORED)


def test_a_kill_while_writing_costs_only_recomputation(tiny_model, cache):
    length = 3000
    with serve(tiny_model, cache, "--no-disk-cache") as server:
        expected, _ = ask(server, 0, length)
    for written in [1, 20, 50]:
        shutil.rmtree(cache, ignore_errors=True)
        server = serve(tiny_model, cache)
        try:
            ask(server, 0, length)
            deadline = time.monotonic() + PATIENCE
            while len(os.listdir(cache / "kv")) <= written + 1:
                assert time.monotonic() < deadline
        finally:
            server.process.kill()
            server.process.wait()
        survivors = len(pages(cache))
        assert survivors >= written
        assert visit(tiny_model, cache, length=length) == (expected, 32 * survivors)


def test_abandoned_drafts_go_and_other_files_stay(tiny_model, cache):
    visit(tiny_model, cache)
    stale, fresh = (cache / "kv" / (digit * 64 + ".tmp") for digit in "ab")
    foreign = [cache / "notes.kv", cache / "kv" / "notes.kv", cache / "kv" / ("c" * 64)]
    for path in [stale, fresh, *foreign]:
        path.write_text("torn")
    for path in [stale, *foreign]:
        os.utime(path, (0, time.time() - 3600))
    assert visit(tiny_model, cache)[1] == RESTORED
    assert fresh.exists() and not stale.exists()

    environment = {"BATON_CACHE_DIR": str(cache)}
    assert baton(environment, "cache").stdout.startswith(f"{cache}: 12 files, ")
    assert baton(environment, "cache", "clean").returncode == 2
    assert baton(environment, "cache", "clear").stdout.startswith(f"{cache}: removed 12 files, ")
    assert {path for path in cache.rglob("*") if path.is_file()} == set(foreign)


def test_the_folder_follows_the_environment_and_looking_makes_nothing(tmp_path):
    home = {"HOME": str(tmp_path)}
    assert baton(home, "cache").stdout == f"{tmp_path}/.cache/baton: 0 files, 0 B\n"
    caches = home | {"XDG_CACHE_HOME": f"{tmp_path}/x"}
    assert baton(caches, "cache", "clear").stdout.startswith(f"{tmp_path}/x/baton: removed 0")
    assert not list(tmp_path.iterdir())


def test_two_servers_share_a_folder_within_its_limit(tiny_model, cache):
    limit = 1 << 20
    topics = range(24)
    with serve(tiny_model, cache, "--no-disk-cache") as server:
        expected = [ask(server, topic)[0] for topic in topics]
    flags = ["-c", 512, "--disk-cache-mib", limit >> 20]
    with serve(tiny_model, cache, *flags) as one, serve(tiny_model, cache, *flags) as two:
        ask(one, 0)
        wait_for(lambda: len(pages(cache)) == 10)
        assert ask(two, 0) == (expected[0], RESTORED)

        def run(server):
            return [ask(server, topic)[0] for topic in [*topics, *reversed(topics)]]

        with ThreadPoolExecutor() as pool:
            assert list(pool.map(run, [one, two])) == [expected + expected[::-1]] * 2
        assert "warning" not in one.log + two.log
    assert limit / 2 < sum(path.stat().st_size for path in cache.glob("kv/*")) <= limit
    assert visit(tiny_model, cache) == (expected[0], RESTORED)


@pytest.mark.parametrize("fault", ["shared", "shared inside", "foreign", "link", "file"])
def test_an_unfit_folder_is_refused_with_a_warning(tiny_model, tmp_path, fault):
    inner = tmp_path / "kv"
    if fault == "foreign" and os.geteuid() != 0:
        pytest.skip("only root can give a folder away")
    setups = {
        "shared": lambda: tmp_path.chmod(0o777),
        "shared inside": lambda: (inner.mkdir(), inner.chmod(0o720)),
        "foreign": lambda: os.chown(tmp_path, 12345, -1),
        "link": lambda: inner.symlink_to(tmp_path),
        "file": inner.touch,
    }
    setups[fault]()
    with serve(tiny_model, tmp_path) as server:
        assert f"warning: the disk cache is off: {tmp_path}" in server.log
        assert ask(server, 0)[1] == 0
    assert not list(tmp_path.rglob("*.kv"))


def test_a_folder_that_takes_no_files_warns_once(tiny_model, cache):
    with serve(tiny_model, cache) as server:
        shutil.rmtree(cache)
        ask(server, 0)
        server.wait_for_log("cannot write to the disk cache")
        assert ask(server, 0)[1] == LENGTH - 1
        assert server.log.count("warning") == 1

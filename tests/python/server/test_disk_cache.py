"""The disk cache as a user meets it: restarts, crashes, neighbours, and `baton cache`."""

import json
import os
import random
import re
import shutil
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import cache_files
from support.cache_files import pages
from support.models import hybrid_models, tiny_models
from support.paths import BUILD
from support.serving import COMPLETE, PATIENCE, Server, wait_for
from support.skips import excused

EAGER = ("--disk-cache-min-tokens", 64)
LENGTH = 330
RESTORED = 320


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "new" / "cache"


def model_with(kind, path):
    if kind == "recurrent":
        return hybrid_models.write_folder(path, "qwen35")
    return tiny_models.write_folder(path, "qwen2-window", version=5, sliding_window=100)


def serve(model, cache, *flags):
    """A server that has hashed its model, or has no cache to hash it for."""
    server = Server(model, *EAGER, "-v", *flags, env={"BATON_CACHE_DIR": str(cache)})
    if "disk     off" not in server.log:
        server.wait_for_log("the disk cache is ready")
    return server


def prompt_of(topic, length=LENGTH):
    return random.Random(topic).choices(range(256), k=length)


def ask(server, topic, length=LENGTH, **more):
    """The reply with its logprobs, and the tokens that were cached."""
    prompt = prompt_of(topic, length)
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


@pytest.mark.parametrize("kind", ["attention", "window", "recurrent"])
def test_a_file_opens_with_its_prompt_and_scope_and_shows_neither(
    kind, tiny_model, cache, tmp_path
):
    model = tiny_model if kind == "attention" else model_with(kind, tmp_path / "model")
    salt, prompt = "a tenant's secret", prompt_of(0)
    cold, _ = visit(model, cache, cache_salt=salt)
    everything = b"".join(path.read_bytes() for path in cache.glob("kv/*"))
    for width in "BHI":
        runs = (struct.pack(f"<8{width}", *prompt[at : at + 8]) for at in range(LENGTH - 8))
        assert not any(run in everything for run in runs)
    everything += b"".join(bytes.fromhex(path.stem) for path in cache.glob("kv/*"))

    scope = cache_files.scope_of(salt)
    pools = [cache_files.entries(cache, scope, prompt, pool) for pool in range(3)]
    entries = [entry for pool in pools for entry in pool]
    assert {entry.path for entry in entries} == pages(cache)
    assert [bool(pool) for pool in pools] == [True, kind == "window", kind == "recurrent"]
    for entry in entries:
        data = entry.read()
        samples = [data[at : at + 16] for at in range(0, len(data) - 16, len(data) // 20)]
        assert not any(secret in everything for secret in [scope, *entry.secrets])
        assert not any(sample in everything for sample in samples if any(sample))
        entry.write(data)
    assert visit(model, cache, cache_salt=salt) == (cold, RESTORED)

    entries[-1].write(bytes(len(entries[-1].read())))
    changed, cached = visit(model, cache, cache_salt=salt)
    assert cached == RESTORED and changed != cold


def test_a_page_that_is_written_again_gets_another_nonce(tiny_model, cache):
    nonces, data = [], []
    for _ in range(2):
        shutil.rmtree(cache, ignore_errors=True)
        visit(tiny_model, cache)
        entries = cache_files.entries(cache, cache_files.scope_of(), prompt_of(0))
        nonces += [entry.path.read_bytes()[48:60] for entry in entries]
        data.append([entry.read() for entry in entries])
    assert data[0] == data[1] and len(set(nonces)) == 20


def test_unencrypted_files_of_format_1_are_removed_at_the_start(tiny_model, cache):
    cold, _ = visit(tiny_model, cache)
    first = cache_files.entries(cache, cache_files.scope_of(), prompt_of(0))[0]
    data = first.read()
    header = struct.pack("<8sII32s32i16x", b"batonkv", 1, len(data), b"", *prompt_of(0)[:32])
    old = [cache / "kv" / ("a" * 64 + suffix) for suffix in [".kv", ".tmp"]]
    for flags in [["--kv-reuse", "off"], []]:
        for path in [*old, first.path]:
            path.write_bytes(header + data)
        with serve(tiny_model, cache, *flags) as server:
            assert not any(path.exists() for path in old)
            assert ask(server, 0) == (cold, 0)
    assert first.read() == data
    old[0].write_bytes(header + data)
    assert baton({"BATON_CACHE_DIR": str(cache)}, "cache", "clear").returncode == 0
    assert not list(cache.glob("kv/*"))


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
    stale, fresh = (cache / "kv" / (digit * 64 + ".new") for digit in "ab")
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
        pytest.skip(excused("only root can give a folder away"))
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
    assert not list(tmp_path.rglob("*.kv2"))


@pytest.mark.parametrize("loss", ["kv", "cache", "parent", "moved"])
def test_a_deleted_folder_is_made_again(tiny_model, cache, tmp_path, loss):
    with serve(tiny_model, cache) as server:
        for _ in range(2):
            cold, _ = ask(server, 0)
            wait_for(lambda: len(pages(cache)) == 10 or "warning" in server.log)
            assert "warning" not in server.log
            if loss == "moved":
                shutil.rmtree(tmp_path / "bin", ignore_errors=True)
                cache.rename(tmp_path / "bin")
            else:
                shutil.rmtree({"kv": cache / "kv", "cache": cache, "parent": cache.parent}[loss])
        ask(server, 0)
    assert {path.stat().st_mode & 0o777 for path in [cache.parent, cache, cache / "kv"]} == {0o700}
    assert visit(tiny_model, cache) == (cold, RESTORED)


def test_a_server_reads_from_the_folder_that_its_neighbour_has_made_again(tiny_model, cache):
    with serve(tiny_model, cache) as server:
        shutil.rmtree(cache)
        cold, _ = visit(tiny_model, cache)
        assert ask(server, 0) == (cold, RESTORED)


def test_a_folder_that_comes_back_unfit_warns_once_and_gets_nothing_until_mended(tiny_model, cache):
    with serve(tiny_model, cache) as server:
        shutil.rmtree(cache)
        cache.mkdir()
        cache.chmod(0o777)
        ask(server, 0)
        server.wait_for_log("cannot write to the disk cache: .* others can write to it")
        wait_for(
            lambda: re.search(rb"disk_dropped_pages_total\S* 10\n", server.get("/metrics").data)
        )
        assert not list(cache.iterdir())
        cache.chmod(0o700)
        assert ask(server, 0)[1] == LENGTH - 1
        assert server.log.count("warning") == 1
    assert len(pages(cache)) == 10


@pytest.mark.parametrize("field", ["session_id", "prompt_cache_key"])
def test_ended_sessions_do_not_keep_others_out_of_the_cache(tiny_model, field):
    with Server(tiny_model, "-c", 4096, "--no-disk-cache") as server:
        for topic in range(20):
            ask(server, topic, **{field: f"name {topic}"})
        cached = [ask(server, topic)[1] for topic in [100, 101, 102] * 2]
        assert cached[3:] == [LENGTH - 1] * 3

"""Tensor parallelism on this machine: the same bits, lost ranks, shares and forecasts."""

import json
import os
import random
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.models import tiny_models
from support.paths import BUILD
from support.serving import COMPLETE, Server, program, wait_for
from support.staging import (
    LAYERS,
    MODEL_SETTINGS,
    at_once,
    baton,
    bits,
    complete,
    needs_mpi,
    plan,
    predicting,
    ranges,
    ready_stages,
    request,
    speculated,
    topology,
    wait_for_state,
    wait_until_gone,
)

REQUESTS = [request(seed, 150 + 45 * seed, 24, common=100) for seed in range(4)]
CHILDREN = ["--tensor-parallel", 2]
OVER_MPI = [*CHILDREN, "--hosts", "localhost,localhost"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("ranks") / "model.gguf"
    return tiny_models.write_gguf(path, **MODEL_SETTINGS)


@pytest.fixture(scope="module")
def expected(model):
    with Server(model, "--kv-reuse", "off", "--spec", "off") as server:
        return [complete(server, body) for body in REQUESTS]


def hostfile(tmp_path, text):
    (tmp_path / "hosts").write_text(text)
    return ["--hostfile", tmp_path / "hosts"]


# ---- Exactness ----


@pytest.mark.parametrize(
    ("flags", "ranks"),
    [
        (CHILDREN, [0, 1]),
        (["--tensor-parallel", 3, "-t", 2, "--no-repack"], [0, 1, 2]),
        ([*CHILDREN, "--layers", "0-2,2-7"], [0, 1, 0, 1]),
        pytest.param(
            [*CHILDREN, "--hosts", ",".join(["localhost"] * 4)], [0, 1] * 2, marks=needs_mpi
        ),
    ],
)
def test_any_split_gives_the_same_bits(model, expected, flags, ranks):
    with Server(model, *flags, "--spec", "ngram", "--spec-fixed", "--spec-max", 5) as server:
        replies = at_once(server, list(map(predicting, REQUESTS, expected)))
        assert [bits(reply["choices"]) for reply in replies] == expected
        assert all(speculated(reply["usage"]) for reply in replies)
        stages = ready_stages(server)
        assert [stage["rank"] for stage in stages] == ranks
        assert len({stage["process_id"] for stage in stages}) == len(ranks)
        for timings in (stage["timings"] for stage in stages):
            assert 0 < timings["gather_ms"] < timings["compute_ms"]
        assert ranges(stages) == ranges(plan(model, *flags))
        assert topology(server)["launches"] == 1
    wait_until_gone(stages)


@needs_mpi
def test_unlike_hosts_have_unequal_shares_and_the_same_bits(model, expected, tmp_path):
    hosts = hostfile(tmp_path, "localhost speed=1 device=cpu-portable\nlocalhost speed=3\n")
    with Server(model, *CHILDREN, *hosts) as server:
        assert [bits(reply["choices"]) for reply in at_once(server, REQUESTS)] == expected
        slow, fast = ready_stages(server)
    assert (slow["share"], fast["share"]) == (0.25, 0.75)
    assert slow["weight_bytes"] < fast["weight_bytes"] and slow["device"] == "cpu (portable)"


def test_pages_saved_under_one_split_are_restored_under_others(model, expected, tmp_path):
    for turn, ranks in enumerate([3, 1, 2]):
        flags = ["--tensor-parallel", ranks, "--disk-cache-min-tokens", 64, "-v"]
        with Server(model, *flags, env={"BATON_CACHE_DIR": str(tmp_path)}) as server:
            server.wait_for_log("the disk cache is ready")
            reply = server.ask(COMPLETE, **REQUESTS[3])
        assert bits(reply["choices"]) == expected[3]
        assert (reply["usage"]["prompt_tokens_details"]["cached_tokens"] >= 256) == (turn > 0)


# ---- Life and death ----


def generated(server):
    return sum(slot["generated_tokens"] for slot in server.busy_slots())


def strike(server, stream, rank, fault):
    """Waits for a few new tokens. False if the stream has ended before the rank could be held."""
    before = wait_for_state(server, "ready")
    start = generated(server)
    wait_for(lambda: stream.done() or generated(server) > start + 1)
    victim = before["stages"][rank]["process_id"]
    os.kill(victim, signal.SIGSTOP)
    if not server.busy_slots():
        os.kill(victim, signal.SIGCONT)
        return False
    os.kill(victim, fault)
    wait_for(lambda: topology(server)["launches"] > before["launches"])
    return True


@pytest.mark.parametrize(
    ("flags", "faults"),
    [
        (CHILDREN, [signal.SIGKILL] * 10 + [signal.SIGSTOP]),
        pytest.param(OVER_MPI, [signal.SIGKILL], marks=needs_mpi),
    ],
    ids=["children", "mpi"],
)
def test_no_token_is_lost_with_a_rank(model, flags, faults):
    body = request(0, 20, 300)
    with Server(model, "--spec", "off") as server:
        wanted = complete(server, body)
    chance = random.Random(len(faults))
    left = list(faults)
    with Server(model, *flags, "--spec", "off", "--stage-timeout", 1) as server:
        for _ in range(10 * len(faults)):
            with ThreadPoolExecutor(1) as pool:
                stream = pool.submit(server.stream, COMPLETE, **body, stream=True)
                while left and strike(server, stream, chance.randrange(2), left[0]):
                    left.pop(0)
            assert bits([chunk["choices"][0] for chunk in stream.result()]) == wanted
            if not left:
                break
        assert not left and topology(server)["launches"] > len(faults)
        assert flags == OVER_MPI or "stage 0, rank 1 on localhost: it was ended" in server.log


@needs_mpi
def test_a_rank_whose_file_is_cut_gives_no_wrong_reply(model, expected, tmp_path):
    copy = shutil.copy(model, tmp_path)
    hosts = hostfile(tmp_path, f"localhost speed=1\nlocalhost speed=1 model={copy}\n")
    with Server(model, *CHILDREN, *hosts, "--no-repack") as server:
        assert complete(server, REQUESTS[0]) == expected[0]
        os.truncate(copy, 1 << 16)
        assert complete(server, REQUESTS[1]) == expected[1]
        assert f"stage 0, rank 1 on localhost: {copy}" in server.log
        assert [stage["share"] for stage in ready_stages(server)] == [1]


# ---- Refusals and plans. These addresses are reserved for documentation. ----


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--hosts", "localhost"], "--hosts gives 1 host, which cannot make stages of 2 ranks"),
        (["--hosts", "localhost,localhost", "--stages", 2], "--stages is 2, but --hosts gives 1"),
        (["--stages", 33], "at most 64 stages, counting each rank"),
        (["--stages", 8], "at most 7 stages, not 8"),
        (["--device", "CUDA0"], "ranks run on CPUs, and localhost has the device CUDA0"),
        (["--device", "reference"], "ranks run on CPUs"),
    ],
)
def test_bad_flags(model, flags, message):
    done = baton("plan", model, *CHILDREN, *flags)
    assert done.returncode == 1 and message in done.stderr


def test_ranks_need_memory_to_share(model):
    arguments = ["--fsize=100000", BUILD / "baton", "serve", model, *CHILDREN, "--port", 0]
    done = baton(*arguments, "--no-disk-cache", program=program("prlimit"))
    assert done.returncode == 1 and "MiB of shared memory" in done.stderr


def test_shares_follow_speed_as_far_as_memory_allows(tmp_path):
    sizes = {"hidden_size": 160, "num_attention_heads": 10, "num_key_value_heads": 10}
    model = tiny_models.write_gguf(tmp_path / "wide.gguf", **MODEL_SETTINGS | sizes)

    def planned(text):
        flags = [*CHILDREN, *hostfile(tmp_path, text), "-c", 2048]
        return baton("plan", model, *flags, "--json", PATH="/nonexistent")

    def size(stage):
        return stage["weight_bytes"] + stage["kv_bytes"]

    (whole,) = plan(model, "-c", 2048)
    slow, fast = json.loads(planned("localhost speed=1\n192.0.2.251 speed=4").stdout)["stages"]
    assert (slow["share"], fast["share"]) == (0.2, 0.8)
    assert size(slow) + size(fast) == size(whole) and ranges([slow, fast]) == [(0, LAYERS)] * 2

    kibibytes = (128 << 10) + 0.8 * size(fast) / 1024
    text = f"localhost speed=1\n192.0.2.251 speed=4 memory={kibibytes}KiB"
    _, tight = json.loads(planned(text).stdout)["stages"]
    assert 0.3 < tight["share"] < 0.8 and size(tight) <= 0.8 * size(fast)

    refusal = planned("localhost speed=1\n192.0.2.251 speed=4 memory=128.1M").stderr
    assert "does not fit: rank 1 on 192.0.2.251 needs at least" in refusal


def test_a_stage_keeps_its_hosts_on_whichever_it_is_started(model):
    a, b, c = (f"192.0.2.{number}" for number in (251, 252, 253))
    for hosts in ([a, b, "localhost", c], [a, b, c, "localhost"]):
        stages = plan(model, *CHILDREN, "--hosts", ",".join(hosts), PATH="/nonexistent")
        assert [stage["host"] for stage in stages] == ["localhost", c, a, b]


def test_the_cap_counts_each_copy_of_a_kv_head(model):
    cap_mib = 8
    with Server(model, "--tensor-parallel", 4, "--max-memory-mib", cap_mib) as server:
        stages = ready_stages(server)
    room = (cap_mib << 20) - plan(model)[0]["weight_bytes"]
    assert 0.9 < sum(stage["kv_bytes"] for stage in stages) / room <= 1


def test_a_measured_plan_compares_the_layouts(model):
    text = baton("plan", model, *CHILDREN, "--measure").stdout
    assert "\n0.1 " in text and "\nLinks: " in text and "\nFor one stream, use " in text
    rows = [line.rsplit(maxsplit=3) for line in text.split("prefill\n")[1].splitlines()[:3]]
    assert [row[0] for row in rows] == ["2 replicas", "2 stages", "--tensor-parallel 2"]
    assert all(float(speed) > 0 for row in rows for speed in row[1:])

"""Pipelines of stages on this machine: the same bits, their life and death, and `baton plan`."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support.models import tiny_models
from support.paths import BUILD
from support.serving import COMPLETE, Server, program, read_reply, wait_for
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


def children(count):
    return ["--stages", count]


def ranks(count):
    return ["--hosts", ",".join(["localhost"] * count)]


REQUESTS = [request(seed, 150 + 45 * seed, 40, common=100) for seed in range(6)]
ENDLESS = {"prompt": "x", "ignore_eos": True, "stream": True}
both_transports = pytest.mark.parametrize("spread", [children, ranks])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("stages") / "model.gguf"
    return tiny_models.write_gguf(path, split=True, **MODEL_SETTINGS)


@pytest.fixture(scope="module")
def expected(model):
    with Server(model, "--kv-reuse", "off", "--spec", "off") as server:
        assert ranges(ready_stages(server)) == [(0, LAYERS)]
        replies = [complete(server, body) for body in REQUESTS]
    assert all(len(set(text)) > 8 for text, _, _ in replies)
    return replies


# ---- Exactness ----


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        (["--hosts", "localhost"], 1),
        (["--layers", "0-7"], 1),
        (children(2), 2),
        (ranks(2), 2),
        ([*ranks(3), "--layers", "0-5,5-6,6-7"], 3),
        (["--stages", 3, "-t", 2], 3),
        (["--stages", 4, "--prefill-policy", "fixed", "--prefill-chunk", 19], 4),
        (["--layers", "0-1,1-7"], 2),
        (["--layers", "0-5,5-6,6-7", "--no-repack"], 3),
    ],
)
def test_any_cuts_give_the_same_bits(model, expected, flags, count):
    with Server(model, *flags, "--spec", "ngram", "--spec-fixed", "--spec-max", 5) as server:
        replies = at_once(server, list(map(predicting, REQUESTS, expected)))
        assert [bits(reply["choices"]) for reply in replies] == expected
        assert all(speculated(reply["usage"]) for reply in replies)
        cached = [reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in replies]
        assert sum(cached) >= 5 * 96

        stages = ready_stages(server)
        assert len({stage["process_id"] for stage in stages} - {server.process.pid}) == count
        assert all(min(stage["timings"].values()) >= 0 for stage in stages)
        assert all(stage["timings"]["steps"] * stage["timings"]["compute_ms"] for stage in stages)
        assert ranges(stages) == ranges(
            plan(model, *(flags if "--prefill-chunk" not in flags else flags[:2]))
        )
        assert topology(server)["launches"] == 1
    wait_until_gone(stages)


def test_hosts_with_unlike_kernels_give_the_same_bits(model, expected, tmp_path):
    hostfile = tmp_path / "hosts"
    hostfile.write_text("localhost speed=1 device=cpu-portable\nlocalhost speed=1\n")
    with Server(model, "--hostfile", hostfile) as server:
        assert [bits(reply["choices"]) for reply in at_once(server, REQUESTS)] == expected
        assert "cpu (portable)" in {stage["device"] for stage in ready_stages(server)}
        assert "last bits" not in server.log_path.read_text()


def test_pausing_and_cancelling(model):
    """Each reply outgrows its reservation, and together they outgrow the pool."""
    bodies = [request(seed, 20, 900) for seed in range(2)]
    with Server(model, "--spec", "off") as server:
        wanted = [complete(server, body) for body in bodies]
    flags = ["--stages", 3, "-c", 1200, "-np", 2, "--batch-wait-ms", 60000, "--spec", "off"]
    with Server(model, *flags) as server:
        with server.send(COMPLETE, ENDLESS), server.send(COMPLETE, ENDLESS):
            wait_for(lambda: any(slot["generated_tokens"] for slot in server.busy_slots()))
        wait_for(lambda: not server.busy_slots())

        assert [bits(reply["choices"]) for reply in at_once(server, bodies)] == wanted


def test_pages_saved_under_some_cuts_are_restored_under_others(model, expected, tmp_path):
    environment = {"BATON_CACHE_DIR": str(tmp_path)}
    for turn, stages in enumerate([3, 2, 1]):
        flags = ["--stages", stages, "--disk-cache-min-tokens", 64, "-v"]
        with Server(model, *flags, env=environment) as server:
            server.wait_for_log("the disk cache is ready")
            reply = server.ask(COMPLETE, **REQUESTS[5])
        assert bits(reply["choices"]) == expected[5]
        assert (reply["usage"]["prompt_tokens_details"]["cached_tokens"] >= 352) == (turn > 0)


def test_each_stage_holds_only_its_own_weights(model):
    with Server(model, "--layers", "0-1,1-2,2-6,6-7") as server:
        _, one, four, _ = (stage["weight_bytes"] for stage in ready_stages(server))
    assert four == 4 * one


# ---- Life and death ----


@both_transports
def test_a_stream_gets_heartbeats_while_a_frozen_stage_is_replaced(model, expected, spread):
    flags = [*spread(2), "--stage-timeout", 1, "--heartbeat", 0.05, "--stall-timeout", 60]
    with Server(model, *flags) as server:
        assert complete(server, REQUESTS[0]) == expected[0]
        frozen = wait_for(lambda: ready_stages(server)[1:])
        os.kill(frozen[0]["process_id"], signal.SIGSTOP)
        with server.send(COMPLETE, REQUESTS[1] | {"stream": True}) as connection:
            wait_for(lambda: topology(server)["launches"] > 1)
            assert server.get("/health").status == 200
            reply = read_reply(connection)
        assert b"\n\n:" in b"\n\n" + reply.data
        assert bits([chunk["choices"][0] for chunk in reply.events[:-1]]) == expected[1]
        assert "stage 1 on localhost: it has been silent for 1 s" in server.log
        wait_until_gone(frozen)


@both_transports
def test_a_loss_while_idle_empties_the_cache(model, expected, spread):
    with Server(model, *spread(2), "--no-disk-cache") as server:
        assert complete(server, REQUESTS[0]) == expected[0]
        os.kill(ready_stages(server)[0]["process_id"], signal.SIGKILL)
        wait_for(lambda: topology(server)["launches"] == 2)
        reply = server.ask(COMPLETE, **REQUESTS[0])
        assert bits(reply["choices"]) == expected[0]
        assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 0


def test_a_request_that_never_gets_anywhere_fails(model, expected):
    with Server(model, "--stages", 2, "--prefill-policy", "fixed", "--prefill-chunk", 1) as server:
        with server.send(COMPLETE, request(0, 100_000, 1)) as connection:
            wait_for(server.busy_slots)
            for launch in range(1, 6):
                shown = wait_for_state(server, "ready")
                assert shown["launches"] == launch and server.busy_slots()
                os.kill(shown["stages"][1]["process_id"], signal.SIGKILL)
                wait_for(lambda: topology(server)["launches"] > launch)  # noqa: B023
            reply = read_reply(connection)
        assert reply.status == 503 and "lost 5 times" in reply.json["error"]["message"]
        server.wait_for_log("stage 1 on localhost: it was ended by signal 9")
        assert complete(server, REQUESTS[0]) == expected[0]


def test_children_listen_on_nothing_and_leave_logits_in_shared_memory(model, expected):
    """The last stage has so few layers that it computes a part of the logits."""
    with Server(model, "--layers", "0-6,6-7") as server:
        assert complete(server, REQUESTS[0]) == expected[0]
        for stage in ready_stages(server):
            process = Path(f"/proc/{stage['process_id']}")
            assert f"PPid:\t{server.process.pid}\n" in (process / "status").read_text()
            sockets = [os.readlink(entry) for entry in (process / "fd").iterdir()]
            sockets = {name[8:-1] for name in sockets if name.startswith("socket:")}
            rows = [line.split() for line in (process / "net/unix").read_text().splitlines()]
            assert sockets and sockets <= {row[6] for row in rows if len(row) == 7}  # No path.
            maps = (process / "smaps").read_text()
            assert "libmpi" not in maps
            assert int(re.search(r"memfd:baton.*?\nRss: +(\d+)", maps, re.DOTALL)[1]) > 0


def test_logits_go_through_the_sockets_where_memory_cannot_be_shared(model, expected):
    limit = [program("prlimit"), "--fsize=100000"]
    with Server(model, *children(2), "--no-disk-cache", prefix=limit) as server:
        assert "memfd:baton" not in Path(f"/proc/{server.process.pid}/maps").read_text()
        assert complete(server, REQUESTS[0]) == expected[0]


@both_transports
@pytest.mark.parametrize("frozen", [None, 0, 2])
def test_no_stage_outlives_a_killed_front_end(model, frozen, spread):
    server = Server(model, *spread(3))
    with server.folder, server.process, server.send(COMPLETE, ENDLESS):
        stages = ready_stages(server)
        wait_for(server.busy_slots)
        if frozen is not None:
            os.kill(stages[frozen]["process_id"], signal.SIGSTOP)
        server.process.kill()
    wait_until_gone(stages)


def test_a_model_that_was_replaced_on_disk_is_not_mixed_in(tmp_path):
    path = tiny_models.write_gguf(tmp_path / "model.gguf")
    with Server(path, "--stages", 2, "--stage-timeout", 1) as server:
        wanted = complete(server, REQUESTS[0])
        shutil.copy(path, tmp_path / "kept.gguf")
        tiny_models.write_gguf(tmp_path / "other.gguf", seed=1).rename(path)
        os.kill(wait_for(lambda: ready_stages(server))[0]["process_id"], signal.SIGKILL)

        assert "is not the front end's model" in wait_for_state(server, "down")["awaiting"]
        wait_for(lambda: server.get("/health").status == 503)
        assert "the stages are down" in server.get("/health").json["error"]["message"]
        refusal = server.post(COMPLETE, REQUESTS[0])
        assert refusal.status == 503 and "weights of layers" in refusal.json["error"]["message"]

        (tmp_path / "kept.gguf").rename(path)
        wait_for(lambda: server.get("/health").status == 200)
        assert complete(server, REQUESTS[0]) == wanted


# ---- Refusals ----


@needs_mpi
def test_a_stage_with_another_copy_of_the_model(model, expected, tmp_path):
    copy = shutil.copytree(model.parent, tmp_path / "copy") / model.name
    hostfile = tmp_path / "hosts"
    hostfile.write_text(f"localhost\nlocalhost model={copy}\n")
    with Server(model, "--hostfile", hostfile) as server:
        assert complete(server, REQUESTS[0]) == expected[0]

    def refusal():
        done = baton("serve", model, "--hostfile", hostfile, "--port", 0, "--no-disk-cache")
        assert done.returncode == 1 and "stage 1 on localhost: " in done.stderr
        return done.stderr

    name = f"blk.{LAYERS - 1}.ffn_up.weight"
    weights = tiny_models.gguf_tensors(tiny_models.make_config("llama", **MODEL_SETTINGS), 0)[name]
    weights[17, 5] += 1
    path = tmp_path / "copy/model.gguf"
    tiny_models.write_gguf(path, split=True, tensors={name: weights}, **MODEL_SETTINGS)
    assert "is not the front end's model: the weights of layers" in refusal()
    tiny_models.write_gguf(path, split=True, **MODEL_SETTINGS | {"rope_theta": 9.0})
    assert "is not the front end's model: its shape" in refusal()
    (tmp_path / "copy/model-00002-of-00003.gguf").unlink()
    assert "model-00002-of-00003.gguf" in refusal()


def test_a_missing_or_foreign_stage_program(model, tmp_path):
    alone = shutil.copy(BUILD / "baton", tmp_path)
    done = baton("serve", model, *children(2), "--port", 0, program=alone, PATH="/nonexistent")
    assert done.returncode == 1 and "need baton-worker, which is neither beside" in done.stderr
    arguments = ["serve", model, *ranks(2), "--port", 0]
    done = baton(*arguments, program=alone, PATH="/nonexistent")
    assert done.returncode == 1 and "built when Open MPI or MPICH is installed" in done.stderr

    (tmp_path / "bin").mkdir()
    other = tmp_path / "bin/baton-stage"
    other.write_text("#!/bin/sh\necho baton-stage 0.0.1+abc openmpi /bin/false\n")
    other.chmod(0o755)
    done = baton(*arguments, program=alone, PATH=str(other.parent))
    assert done.returncode == 1 and f"{other} is build 0.0.1+abc, but baton is" in done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--stages", 8], "at most 7 stages, not 8"),
        (["--stages", 2, "--layers", "0-7"], "--layers is '0-7'; give 2 ranges from 0 to 7"),
        *[
            (["--layers", text], "--layers is")
            for text in ["0-3,4-7", "0-3,3-8", "1-3,3-7", "0-0,0-7", "0-3,3-", "0-3,", "a", "0--7"]
        ],
        (["--hosts", "localhost", "--stages", 2], "--stages is 2, but --hosts gives 1"),
        (["--hosts", "localhost", "--hostfile", "x"], "--hosts: cannot be given with"),
        (["--hosts", "localhost,"], "--hosts: '' is not a host's name"),
        (["--hosts", "localhost,-oProxyCommand=x"], "is not a host's name"),
        (["--hosts", "localhost,a;b"], "is not a host's name"),
        (["--hosts", "localhost,a[3-1]"], "has a range that is not like"),
        (["--hosts", "localhost,a[1-999999999]"], "at most 64 stages"),
        (["--hosts", "192.0.2.251"], "none of the hosts is this machine"),
        (["--hostfile", "/nonexistent"], "--hostfile: /nonexistent"),
    ],
)
def test_bad_flags(model, flags, message):
    done = baton("plan", model, *flags)
    assert done.returncode == 1 and message in done.stderr


# ---- baton plan. It contacts no host, and these addresses are reserved for documentation. ----


def test_a_plan_follows_speed_and_memory(model, tmp_path):
    def planned(text):
        (tmp_path / "hosts").write_text(text)
        return plan(model, "--hostfile", tmp_path / "hosts", "-c", 2048, PATH="/nonexistent")

    stages = planned("192.0.2.251 memory=1G speed=25 slots=4 # fast\n\n localhost speed=2.5\n")
    assert [stage["host"] for stage in stages] == ["localhost", "192.0.2.251"]
    assert ranges(stages) == [(0, 1), (1, 7)] and not stages[1]["assumed"]

    layer = (stages[1]["weight_bytes"] + stages[1]["kv_bytes"]) / 6
    kibibytes = (128 << 10) + 2.5 * layer / 1024
    stages = planned(f"localhost speed=2.5\n192.0.2.251 speed=25 memory={kibibytes}KiB threads=3")
    assert ranges(stages) == [(0, 5), (5, 7)] and stages[1]["threads"] == 3

    (tmp_path / "hosts").write_text("localhost\n192.0.2.251 memory=lots\n")
    assert "hosts:2: 'memory=lots'" in baton("plan", model, "--hostfile", tmp_path / "hosts").stderr
    (tmp_path / "hosts").write_text("localhost memory=1M\n192.0.2.251 memory=1M\n")
    assert "does not fit" in baton("plan", model, "--hostfile", tmp_path / "hosts").stderr


def descendants(process):
    """With itself first."""
    lists = [path.read_text() for path in Path(f"/proc/{process}/task").glob("*/children")]
    return [process, *(each for child in " ".join(lists).split() for each in descendants(child))]


def test_a_plan_in_a_slurm_allocation(model):
    slurm = {"SLURM_JOB_NUM_NODES": "4", "SLURM_JOB_NODELIST": "192.0.2.[250-251,254],localhost"}
    stages = plan(model, "--hosts", "slurm", **slurm)
    assert [stage["host"][-3:] for stage in stages] == ["ost", "250", "251", "254"]
    assert [stage["assumed"] for stage in stages] == [False, True, True, True]
    assert stages[0]["speed"] > 0
    table = baton("plan", model, "--hosts", "slurm", **slurm).stdout
    assert table.startswith("stage  host") and "--measure asks the hosts" in table
    several = baton("plan", model, "--hosts", "slurm", **slurm, SLURM_STEP_NUM_TASKS="4")
    assert several.returncode == 2 and "one of several tasks" in several.stderr
    assert "needs an allocation" in baton("plan", model, "--hosts", "slurm").stderr


@pytest.mark.parametrize(
    ("flags", "nodes"), [([], "2"), (["--layers", "0-3,3-7"], "2"), (["--hosts", "slurm"], "1")]
)
def test_an_allocation_alone_opens_no_port(model, flags, nodes):
    slurm = {"SLURM_JOB_NUM_NODES": nodes, "SLURM_JOB_NODELIST": "localhost,localhost"}
    with Server(model, *flags, env=slurm) as server:
        assert ("--hosts slurm takes all" in server.log) == (nodes == "2")
        family = "|".join(map(str, descendants(server.process.pid)))
        sockets = subprocess.check_output([program("ss"), "-Hlnptux"], text=True).splitlines()
        (only,) = [line for line in sockets if re.search(f"pid=({family}),", line)]
        assert f"127.0.0.1:{server.port} " in only


@both_transports
def test_no_child_gets_a_secret(model, spread):
    names = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "VLLM_API_KEY", "BATON_ADMIN_KEY"]
    env = dict.fromkeys(names, "hunter2") | {"KEPT": "for the launcher"}
    with Server(model, *spread(2), "--api-key", "hunter2x", env=env) as server:
        _, *children = descendants(server.process.pid)
        shown = "".join(
            Path(f"/proc/{child}/{part}").read_text(errors="replace")
            for child in children
            for part in ("cmdline", "environ")
        )
        assert ("neither authenticates" in server.log) == ("--hosts" in spread(2))
        secret_shown, kept = "hunter2" in shown + server.log, shown.count("KEPT=for the launcher")
    assert not secret_shown and kept == len(children) >= 2

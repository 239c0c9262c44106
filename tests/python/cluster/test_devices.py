"""Choosing GPUs, fitting a model to them and retreating from them, on tests/mock/gpus.c.

Its devices compute with baton's own kernels, so every reply must have the CPU's very bits.
"""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from support.mock_gpus import AMPLE, WORK, Gpus, free, layout
from support.models import family_models, tiny_models
from support.paths import BUILD
from support.serving import COMPLETE, Server, wait_for
from support.staging import (
    LAYERS,
    MODEL_SETTINGS,
    at_once,
    baton,
    bits,
    complete,
    needs_mpi,
    predicting,
    ready_stages,
    request,
    speculated,
    topology,
    wait_for_state,
    wait_until_gone,
)

POOL = ["-c", 1024]
REQUESTS = [request(seed, 150 + 45 * seed, 30, common=100) for seed in range(3)]
WHOLE, ON_CPU = [("A0", 0, LAYERS)], [("cpu", 0, LAYERS)]


@pytest.fixture
def gpus(tmp_path):
    return Gpus(tmp_path)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_models.write_gguf(tmp_path_factory.mktemp("gpus") / "m.gguf", **MODEL_SETTINGS)


@pytest.fixture(scope="module")
def expected(model):
    with Server(model, "--kv-reuse", "off", "--spec", "off") as server:
        return [complete(server, body) for body in REQUESTS]


@pytest.fixture(scope="module")
def holding(model, tmp_path_factory):
    """The bytes for the head and so many layers, with POOL."""
    ample = Gpus(tmp_path_factory.mktemp("sizes")).have({})
    one, two = (ample.plan(model, *POOL, "-ngl", count)[0] for count in (1, 2))
    one, two = (stage["weight_bytes"] + stage["kv_bytes"] for stage in (one, two))
    return lambda layers: int(WORK + one + (layers - 1) * (two - one))


def mapped(process):
    return Path(f"/proc/{process}/maps").read_text()


# ---- Choosing ----

SOFTWARE, INTEGRATED = {"kind": "software"}, {"kind": "integrated"}


@pytest.mark.parametrize(
    ("devices", "flags", "chosen"),
    [
        ([], [], ["cpu"]),
        ([SOFTWARE], [], ["cpu"]),
        ([SOFTWARE], ["--device", "a0"], ["A0"]),
        ([SOFTWARE, INTEGRATED], [], ["A1"]),
        ([INTEGRATED | {"free": 4 * AMPLE}, {}], [], ["A1"]),
        ([{}, {"free": 2 * AMPLE}], [], ["A1"]),
        ([{}, {"name": "B0", "free": 2 * AMPLE}], [], ["A0"]),
        ([{}, {}], ["-dev", "A1,A0"], ["A1", "A0"]),
        ([{}], ["--device", "cpu"], ["cpu"]),
        ([{}], ["--device", "none"], ["cpu"]),
        ([{}], ["-ngl", 0], ["cpu"]),
        ([{}], ["--device", "A0,reference", "-ngl", 2], ["A0", "reference"]),
        ([{}], ["--stages", 2], ["cpu", "cpu"]),
        ([{}], ["--device", "cpu,A0", "--layers", "0-2,2-7"], ["cpu", "A0"]),
    ],
)
def test_which_devices_are_chosen(model, gpus, devices, flags, chosen):
    stages = gpus.have(*devices).plan(model, *POOL, *flags)
    assert [stage["device"] for stage in stages] == chosen
    assert [stage["offloaded"] for stage in stages] == [name[0] == "A" for name in chosen]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--device", "B0"], r'--device: no device is called "B0" here; .*, reference, A0$'),
        (["--device", "B0", "--stages", 2], 'no device is called "B0" here'),
        (["--device", "cpu-abacus"], 'no device is called "cpu-abacus" here'),
        (["--device", "A0,a0"], "a0 is listed twice"),
        (["--device", "A0,"], "is not auto, cpu, or a list"),
        (["--device", "A0,auto"], "is not auto, cpu, or a list"),
        (["--device", "A" * 99], "is not auto, cpu, or a list"),
        (["--device", "A0,cpu", "--stages", 3], "names 2 devices for 3 stages"),
        (["--device", "A0,cpu", "--hosts", "localhost,localhost"], "device= in a hostfile"),
        (["--device", "A0,cpu", "--layers", "0-3,3-7", "-ngl", 2], "would put 3 layers on GPUs"),
        (["-ngl", "many"], "'many' is not a whole number"),
    ],
)
def test_bad_flags(model, gpus, flags, message):
    done = baton("serve", model, "--port", 0, *flags, **gpus.have({}).environment)
    assert done.returncode in (1, 2) and re.search(message, done.stderr, re.M)


def test_listing(gpus, tmp_path):
    environment = gpus.have({}, SOFTWARE).environment
    listed = baton("--list-devices", **environment).stdout
    assert re.search(r"^A0 +GPU +1.0 GiB +a mock\nA1 +software .*\ncpu-", listed, re.M)
    assert baton("serve", "--list-devices", **environment).stdout.startswith(listed[:150])

    gpus.have({"fault": "abort", "when": "list"})
    done = baton("--list-devices", **environment)
    assert done.returncode == 1 and "MOCK_ASSERT(works) failed" in done.stderr


def test_without_the_module(model, expected, tmp_path):
    for name in ("baton", "baton-worker"):
        shutil.copy(BUILD / name, tmp_path)
    alone = {"program": tmp_path / "baton", "BATON_GGML_MODULE": ""}
    assert "GPUs need the ggml module" in baton("--list-devices", **alone).stdout
    assert "built without ggml" in baton("plan", model, "--device", "CUDA0", **alone).stderr
    (tmp_path / "baton-worker").unlink()  # It is not even started.
    done = baton("plan", model, **alone, PATH="/nonexistent")
    assert done.returncode == 0 and not done.stderr
    assert "-ngl has no effect" in baton("plan", model, "-ngl", 99, **alone).stderr


@pytest.mark.parametrize(
    ("device", "module", "cause"),
    [
        ({"fault": "abort", "when": "list"}, None, "no GPU is used: .*MOCK_ASSERT"),
        (
            {"fault": "lose", "when": "list"},
            None,
            "warning: ggml: ErrorDeviceLost\n.* no GPU is used: ggml lists none",
        ),
        ({}, "/nonexistent.so", "no GPU is used: the ggml module does not load"),
        ({"free": WORK}, None, "all layers run on the CPU: A0 has no room"),
        ({"lacks": list(range(LAYERS))}, None, "all layers run on the CPU: A0 lacks MOCK_OP"),
    ],
)
def test_with_no_usable_gpu_the_model_runs_in_the_front_end(
    model, expected, gpus, device, module, cause
):
    broken = {"BATON_GGML_MODULE": module} if module else {}
    with gpus.have(device).serve(model, **broken) as server:
        assert re.search(cause, server.log)
        assert [stage["process_id"] for stage in ready_stages(server)] == [server.process.pid]
        assert complete(server, REQUESTS[0]) == expected[0]


def test_llama_servers_spellings(model, gpus):
    def offloaded(*flags, **environment):
        with gpus.have({}).serve(model, *POOL, *flags, **environment) as server:
            assert "ignored" not in server.log
            return sum(s["end_layer"] for s in ready_stages(server) if s["offloaded"])

    assert offloaded("--n-gpu-layers", 3) == offloaded(LLAMA_ARG_N_GPU_LAYERS="3") == 3
    assert offloaded("-ngl", "all", LLAMA_ARG_N_GPU_LAYERS="3") == LAYERS
    assert offloaded("--gpu-layers", 999, LLAMA_ARG_DEVICE="none") == 0


# ---- Fitting ----


def test_layers_are_fitted_to_the_byte(model, gpus, holding):
    for layers in (1, 4, LAYERS):
        assert gpus.have(free(holding(layers))).plan(model, *POOL)[0]["end_layer"] == layers
    assert gpus.have(free(holding(4) - 10)).plan(model, *POOL)[0]["end_layer"] == 3
    assert gpus.have(free(holding(4))).plan(model, "-c", 4096)[0]["end_layer"] < 4
    table = baton("plan", model, *POOL, **gpus.environment).stdout
    assert re.search(r"A0 +0-4 .*\n.* cpu +4-7 ", table) and "A0 has no room for more" in table


def test_a_pool_that_is_chosen_fills_most_of_the_gpu_and_keeps_the_layers_there(model, gpus):
    for megabytes in (8, 64):
        (stage,) = gpus.have({"free": megabytes << 20}).plan(model)
        spare = stage["memory_bytes"] - WORK - stage["weight_bytes"]
        assert stage["offloaded"] and 0.7 * spare < stage["kv_bytes"] <= 0.75 * spare


def test_a_pool_that_is_chosen_is_one_that_the_gpu_can_address(model, gpus):
    with gpus.have({"pages": 1000}).serve(model) as server:
        assert layout(ready_stages(server)) == WHOLE and topology(server)["launches"] == 1
        assert 8192 < int(re.search(r"pool of (\d+)", server.log)[1]) <= 32000


def test_gpus_are_filled_alike(model, gpus):
    stages = gpus.have({"free": 10 * AMPLE}, {"free": 4 * AMPLE}).plan(
        model, "-dev", "A0,A1", *POOL
    )
    assert layout(stages) == [("A0", 0, 5), ("A1", 5, 7)]


@pytest.mark.parametrize(
    ("devices", "wanted", "reason"),
    [
        (lambda holding: [{}], WHOLE, None),
        (
            lambda holding: [free(holding(3))],
            [("A0", 0, 3), ("cpu", 3, 7)],
            "A0 has no room for more",
        ),
        (lambda holding: [free(holding(4))] * 2, [("A0", 0, 3), ("A1", 3, 7)], None),
        (
            lambda holding: [{"lacks": [0, 3, 4]}],
            [("A0", 0, 0), ("cpu", 0, 1), ("A0", 1, 3), ("cpu", 3, 5), ("A0", 5, 7)],
            "A0 lacks MOCK_OP",
        ),
        (
            lambda holding: [{"lacks": [-1]}],
            [("cpu", 0, 0), ("A0", 0, 7)],
            "the head: A0 lacks MOCK_OP",
        ),
    ],
    ids=["whole", "too-small", "two", "lacks-layers", "lacks-head"],
)
def test_each_layout_runs_as_planned(model, expected, gpus, holding, devices, wanted, reason):
    planned = gpus.have(*devices(holding)).plan(model, *POOL)
    with gpus.serve(model, *POOL, "--spec", "ngram", "--spec-fixed", "--spec-max", 5) as server:
        replies = at_once(server, list(map(predicting, REQUESTS, expected)))
        assert [bits(reply["choices"]) for reply in replies] == expected
        assert all(speculated(reply["usage"]) for reply in replies)
        assert sum(r["usage"]["prompt_tokens_details"]["cached_tokens"] for r in replies) >= 96

        shown = topology(server)
        stages = shown["stages"]
        assert layout(stages) == layout(planned) == wanted and shown["launches"] == 1
        assert [s["reason"] for s in stages] == [None if s["offloaded"] else reason for s in stages]
        assert not reason or f"not on a GPU: {reason}\n" in server.log
        taken = sum(s["weight_bytes"] + s["kv_bytes"] for s in planned if s["offloaded"])
        assert server.get("/api/ps").json["models"][0]["size_vram"] == taken
        assert "mock-gpus" not in mapped(server.process.pid)
        assert all(("mock-gpus" in mapped(s["process_id"])) == s["offloaded"] for s in stages)
    wait_until_gone(stages)


@needs_mpi
def test_an_mpi_rank_uses_a_gpu(model, expected, gpus, holding, tmp_path):
    (tmp_path / "hosts").write_text("localhost speed=1\nlocalhost device=A0 speed=100\n")
    gpus.have(free(holding(4) + (128 << 20)))
    with gpus.serve(model, *POOL, "--hostfile", tmp_path / "hosts") as server:
        stages = ready_stages(server)
        assert layout(stages) == [("cpu", 0, 3), ("A0", 3, 7)]
        assert "libmpi" in mapped(stages[1]["process_id"])
        assert complete(server, REQUESTS[0]) == expected[0]


@needs_mpi
def test_an_mpi_rank_that_aborts_fails_requests_with_its_cause(model, gpus):
    flags = [*POOL, "--hosts", "localhost", "--device", "A0"]
    with gpus.have({"fault": "abort", "when": 1}).serve(model, *flags) as server:
        reply = server.post(COMPLETE, REQUESTS[0])
        assert reply.status == 503 and "MOCK_ASSERT" in reply.json["error"]["message"]


def test_models_take_turns_on_a_gpu_that_cannot_hold_both(model, expected, gpus, holding):
    def loaded():
        return {item["name"]: item["size_vram"] for item in server.get("/api/ps").json["models"]}

    for room, staying in ((1.5, {"b"}), (3, {"a", "b"})):
        gpus.have({"free": int(room * holding(LAYERS))})
        with gpus.serve(f"a={model}", f"b={model}", *POOL) as server:
            assert complete(server, REQUESTS[0] | {"model": "b"}) == expected[0]
            assert loaded() == dict.fromkeys(staying, holding(LAYERS) - WORK)


def test_models_share_a_gpus_memory_for_their_pools(model, gpus):
    with gpus.have({"free": 64 << 20}).serve(f"a={model}", f"b={model}") as server:
        server.ask(COMPLETE, model="b", prompt="x", max_tokens=1)
        first, second = (item["size_vram"] for item in server.get("/api/ps").json["models"])
    assert first == second and 48 << 20 < first + second < 52 << 20


# ---- Retreating ----

STARVED = "mock error: out of memory; in multiply at mock.c:1; .*; mock.c:1: mock error"


def test_a_failed_allocation_leaves_fewer_layers_on_the_gpu(model, expected, gpus, holding):
    with gpus.have({"real": holding(5)}).serve(model, *POOL) as server:
        assert "stage 0 on localhost, A0: mock: cannot allocate a buffer" in server.log
        stages = ready_stages(server)
        assert layout(stages) == [("A0", 0, 4), ("cpu", 4, 7)]
        assert stages[1]["reason"] == "A0 ran out of memory with more layers"
        assert complete(server, REQUESTS[0]) == expected[0]


@pytest.mark.parametrize(
    ("device", "cause", "launches", "after"),
    [
        ({"real": 1}, "cannot allocate a buffer", 5, ON_CPU),
        (
            {"fault": "abort", "when": "open"},
            r"signal 6 .*: MOCK_ASSERT\(works\) failed",
            3,
            ON_CPU,
        ),
        ({"fault": "abort", "when": 9}, r"signal 6 .*: MOCK_ASSERT\(works\) failed", 3, ON_CPU),
        ({"fault": "lose", "when": 9}, "a step failed: ErrorDeviceLost", 3, ON_CPU),
        ({"fault": "starve", "when": 1}, STARVED, 5, ON_CPU),
        (
            {"fault": "starve", "when": 9, "above": 6},
            STARVED,
            2,
            [("A0", 0, 6), ("cpu", 6, 7)],
        ),
    ],
)
def test_a_stream_outlives_a_failing_gpu(model, expected, gpus, device, cause, launches, after):
    with gpus.have(device).serve(model, *POOL, "--spec", "off") as server:
        chunks = server.stream(COMPLETE, **REQUESTS[0])
        assert bits([chunk["choices"][0] for chunk in chunks]) == expected[0]
        assert re.search(f"warning: .*stage 0 on localhost, A0: .*{cause}\n", server.log)
        shown = topology(server)
        assert (layout(shown["stages"]), shown["launches"]) == (after, launches)
        if after == ON_CPU:
            absent = shown["stages"][1]
            assert absent["device"] == "A0" and re.search(cause, absent["problem"])
        assert server.get("/health").status == 200


def test_a_stream_outlives_a_gpu_that_hangs(model, expected, gpus):
    flags = [*POOL, "--stall-timeout", 0.5, "--stage-timeout", 2]
    with gpus.have({"fault": "hang", "when": 1}).serve(model, *flags) as server:
        assert complete(server, REQUESTS[0]) == expected[0]
        assert "a step has not come back" in server.log and "no GPU is left" in server.log


def test_one_of_two_gpus_fails(model, expected, gpus):
    gpus.have({}, {"fault": "abort", "when": 3})
    with gpus.serve(model, *POOL, "--device", "A0,A1") as server:
        assert complete(server, REQUESTS[0]) == expected[0]
        assert layout(ready_stages(server)) == WHOLE and "stage 1 on localhost, A1" in server.log


def test_a_gpu_that_was_placed_by_hand_fails_its_requests(model, gpus):
    gpus.have({"fault": "abort", "when": 1})
    with gpus.serve(model, *POOL, "--device", "A0", "--layers", "0-7") as server:
        reply = server.post(COMPLETE, REQUESTS[0])
        assert reply.status == 503 and "MOCK_ASSERT" in reply.json["error"]["message"]


def test_a_killed_child_is_replaced_and_none_outlives_the_front_end(model, expected, gpus):
    server = gpus.have({}).serve(model, *POOL)
    with server.folder, server.process:
        try:
            os.kill(ready_stages(server)[0]["process_id"], signal.SIGKILL)
            assert complete(server, REQUESTS[0]) == expected[0]
            stages = ready_stages(server)
            assert layout(stages) == WHOLE and "A0: it was ended by signal 9" in server.log
            os.kill(stages[0]["process_id"], signal.SIGSTOP)
        finally:
            server.process.kill()
    wait_until_gone(stages)


# ---- The disk cache ----


def test_saved_pages_are_restored_only_to_the_same_layout(model, expected, gpus, tmp_path):
    """The mock's pages and the CPU's have one size, so only the key keeps them apart."""

    def start(*flags):
        flags = [*POOL, "--disk-cache-min-tokens", 64, "-v", *flags]
        server = gpus.serve(model, *flags, BATON_CACHE_DIR=str(tmp_path / "cache"))
        server.wait_for_log("the disk cache is ready")
        return server

    def restored(server, index=0):
        reply = server.ask(COMPLETE, **REQUESTS[index] | {"cache_salt": str(index)})
        assert bits(reply["choices"]) == expected[index]
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"] >= 128

    gpus.have({})
    for flags, known in [
        ([], False),
        (["-ngl", 3], False),
        (["-ngl", 0], False),
        (["-ngl", 3], True),
    ]:
        with start(*flags) as server:
            assert restored(server) == known

    with start("--stage-timeout", 2) as server:
        gpus.have()
        os.kill(wait_for(lambda: ready_stages(server))[0]["process_id"], signal.SIGKILL)
        wait_for(lambda: layout(wait_for_state(server, "ready")["stages"]) == ON_CPU)
        assert "ggml no longer lists it" in topology(server)["stages"][1]["problem"]
        assert not restored(server) and not restored(server, 1)
        assert "the disk cache is off while" in server.log

        gpus.have({})
        wait_for(lambda: layout(wait_for_state(server, "ready")["stages"]) == WHOLE)
        assert restored(server) and not restored(server, 1)


def test_a_gpu_needs_room_for_looped_layers_only_once(gpus, tmp_path):
    model = family_models.write_folder(tmp_path / "looped", "inkling")
    flags = [*POOL, "--quant", "none"]
    size = (model / "model.safetensors").stat().st_size
    ample = gpus.have({}).plan(model, *flags)[0]
    assert 0.8 * size < ample["weight_bytes"] < size
    gpus.have(free(WORK + size + ample["kv_bytes"]))
    assert layout(gpus.plan(model, *flags)) == [("A0", 0, 15)]

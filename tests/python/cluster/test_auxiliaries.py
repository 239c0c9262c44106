"""A draft model and a vision tower on GPUs: where they go, and what their failures cost.

The mock's devices have the CPU's very bits. The draft model is the model itself, so a guess of its
that is rejected shows that its KV is wrong.
"""

import os
import re
import signal
import time
from pathlib import Path

import pytest

from support.image_requests import FIRST, SECOND, ask, encoded_tokens, question, scores
from support.mock_gpus import AMPLE, WORK, Gpus, free, layout
from support.models import tiny_models, vision_models
from support.serving import CHAT, COMPLETE, Server, wait_for
from support.speculation import FORCED, counts
from support.staging import LAYERS, MODEL_SETTINGS, baton, bits, complete, is_alive, request

POOL = ["-c", 1024]
REQUEST = request(0, 150, 40)
APART = ["--device", "cpu"]  # Then only an auxiliary meets a device's faults.


@pytest.fixture
def gpus(tmp_path):
    return Gpus(tmp_path)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_models.write_gguf(tmp_path_factory.mktemp("draft") / "m.gguf", **MODEL_SETTINGS)


@pytest.fixture(scope="module")
def expected(model):
    with Server(model, "--spec", "off") as server:
        return complete(server, REQUEST)


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    return vision_models.write_folder(tmp_path_factory.mktemp("vision") / "qwen35", "qwen35")


@pytest.fixture(scope="module")
def seen(seeing):
    with Server(seeing) as server:
        return {file: scores(ask(server, question(file))) for file in (FIRST, SECOND)}


def workers(server, command):
    """The ids of its children that run "baton-worker COMMAND"."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            parent = int((entry / "stat").read_text().rpartition(")")[2].split()[1])
            if parent == server.process.pid and f"\0{command}\0" in (entry / "cmdline").read_text():
                found.append(int(entry.name))
        except OSError:
            continue
    return found


def planned(gpus, *arguments):
    """The log."""
    done = baton("plan", *arguments, **gpus.environment)
    assert done.returncode == 0, done.stderr
    return done.stderr


def hurry(device):
    """The flags with which a hang is soon noticed."""
    return ["--stall-timeout", 0.1, "--stage-timeout", 0.8] if "hang" in device.values() else []


def devices_of(subject, log):
    return re.findall(rf"{subject} takes [\d.]+ \w+ of (\w+)", log)


# ---- Where they go ----


@pytest.mark.parametrize(
    ("devices", "flags", "chosen", "said"),
    [
        ([{}], [], ["A0"], ""),
        ([{}, {}], [], ["A1"], ""),
        ([{}, {}], ["-dev", "A0"], ["A0"], ""),
        ([{}, {"free": 2 * WORK}], [], ["A0"], ""),
        ([{}], APART, [], ""),
        ([{}], ["-ngl", 0], [], ""),
        ([{}], ["-devd", "none"], [], ""),
        ([{}], ["-devd", "A0", "-ngld", 0], [], ""),
        ([{}], ["-ngl", 0, "-ngld", 99], ["A0"], ""),
        ([{}], [*APART, "-ngld", 99], [], ""),
        ([{}, {}], [*APART, "-devd", "A1,A0"], ["A1", "A0"], ""),
        ([{"lacks": [6]}], [], [], "the draft model runs on the CPU: A0 lacks MOCK_OP"),
        ([{"lacks": [6]}], ["-ngld", 99], ["A0"], ""),
        ([{"free": WORK}], [*APART, "-devd", "A0"], [], "draft model: all layers run on the CPU"),
        ([{}], ["-dev", "A0", "--layers", "0-7"], [], "since the stages were given"),
    ],
)
def test_where_a_draft_goes(model, gpus, devices, flags, chosen, said):
    log = planned(gpus.have(*devices), model, *POOL, "-md", model, *flags)
    assert devices_of("the draft model", log) == chosen and said in log


@pytest.mark.parametrize(
    ("devices", "flags", "chosen", "said"),
    [
        ([{}], [], ["A0"], ""),
        ([{}, {}], [], ["A1"], ""),
        ([{}], APART, [], ""),
        ([{}], ["-mmdev", "none"], [], ""),
        ([{}, {}], [*APART, "-mmdev", "a1"], ["A1"], ""),
        ([{"lacks": [1]}], [], [], "the vision tower runs on the CPU: A0 lacks MOCK_OP"),
        ([{"free": WORK}], [*APART, "-mmdev", "A0"], [], "runs on the CPU: it needs"),
        ([{"fault": "abort", "when": "list"}], [*APART, "-mmdev", "A0"], [], "MOCK_ASSERT"),
    ],
)
def test_where_a_tower_goes(seeing, gpus, devices, flags, chosen, said):
    log = planned(gpus.have(*devices), seeing, *POOL, *flags)
    assert devices_of("the vision tower", log) == chosen and said in log


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-devd", "B0"], '--device-draft: no device is called "B0" here'),
        (["-devd", "A0,"], "--device-draft: 'A0,' is not auto, cpu, or a list"),
        (["-mmdev", "B0"], '--mmproj-device: no device is called "B0" here'),
        (["-mmdev", "A0,A1"], "--mmproj-device: takes one device"),
    ],
)
def test_bad_flags(model, seeing, gpus, flags, message):
    files = [seeing] if "-mmdev" in flags else [model, "-md", model]
    done = baton("plan", *files, *flags, **gpus.have({}, {}).environment)
    assert done.returncode in (1, 2) and message in done.stderr


def test_a_drafts_memory_is_set_aside_first(model, gpus):
    """Each process leaves a tenth to its driver."""
    flags = [*POOL, "-md", model]
    (alone,) = gpus.have({}).plan(model, *POOL)
    whole = WORK + alone["weight_bytes"] + alone["kv_bytes"]
    for room, layers in ((2 * whole + 10, LAYERS), (2 * whole - 10, LAYERS - 1)):
        assert gpus.have({"free": int(room / 0.8)}).plan(model, *flags)[0]["end_layer"] == layers

    gpus.have(free(1.5 * whole))
    assert "runs on the CPU: it would take the room of more" in planned(gpus, model, *flags)
    assert layout(gpus.plan(model, *flags)) == [("A0", 0, LAYERS)]
    assert 0 < gpus.plan(model, *flags, "-devd", "A0")[0]["end_layer"] < LAYERS / 2


def test_pools_that_are_chosen_fit_side_by_side(model, gpus):
    memory = 64 << 20
    (stage,) = gpus.have({"free": memory}).plan(model, "-md", model)
    assert 0.5 * memory < 2 * (WORK + stage["weight_bytes"] + stage["kv_bytes"]) <= 0.8 * memory

    log = planned(gpus, model, "-md", model, "-c", 1 << 18, *APART, "-devd", "A0")
    assert 4096 < int(re.search(r"of A0, with a pool of (\d+)", log)[1]) < 1 << 18


def test_a_towers_memory_is_set_aside_first(seeing, gpus):
    beside = gpus.have({}).plan(seeing, *POOL)[0]["memory_bytes"]
    alone = gpus.plan(seeing, *POOL, "-mmdev", "cpu")[0]["memory_bytes"]
    assert 3 * WORK < alone - beside - AMPLE // 10 < 3 * WORK + (1 << 20)

    gpus.have(free(alone - beside - AMPLE // 10 + 2 * WORK))
    assert "the vision tower runs on the CPU: it would take" in planned(gpus, seeing, *POOL)
    assert layout(gpus.plan(seeing, *POOL)) == layout(gpus.plan(seeing, *POOL, "-mmdev", "cpu"))


def test_llama_servers_spellings(model, seeing, gpus):
    def log_of(*arguments, **environment):
        with gpus.have({}, {}).serve(*arguments, *POOL, **environment) as server:
            assert "ignored" not in server.log
            return server.log

    draft = [model, "-md", model, "-ngl", 0]
    log = log_of(*draft, "--spec-draft-device", "A1", LLAMA_ARG_N_GPU_LAYERS_DRAFT="3")
    assert re.search("the draft model: stage 0  layers 0-3 on localhost, A1", log)
    assert "layers 0-7 on localhost, A0" in log_of(*draft, "--spec-draft-ngl", "all")

    off = {"LLAMA_ARG_MMPROJ_OFFLOAD": "0"}
    assert "vision tower" not in log_of(seeing, "--no-mmproj-offload") + log_of(seeing, **off)
    assert "vision tower takes" in log_of(seeing, "--mmproj-offload", **off)
    log = log_of(seeing, "--mmproj-offload", MTMD_BACKEND_DEVICE="A0")
    assert devices_of("the vision tower", log) == ["A0"]


# ---- A draft model at work ----


def drafting(gpus, model, *flags):
    return gpus.serve(model, *POOL, "--spec", "draft", "-md", model, *FORCED, *flags)


def guessed(server, expected):
    """How many of the reply's tokens."""
    reply = server.ask(COMPLETE, **REQUEST)
    accepted, rejected = counts(reply)
    assert bits(reply["choices"]) == expected and rejected == 0
    return accepted


@pytest.mark.parametrize(("flags", "processes"), [([], 2), (["-ngld", 3], 3)])
def test_a_draft_guesses_beside_its_model(model, expected, gpus, flags, processes):
    with drafting(gpus.have({}), model, *flags) as server:
        assert guessed(server, expected) > 30 and "warning" not in server.log
        assert "mock-gpus" not in Path(f"/proc/{server.process.pid}/maps").read_text()
        children = workers(server, "run")
    assert len(children) == processes and not any(map(is_alive, children))


def test_a_killed_draft_starts_again_without_its_kv(model, expected, gpus):
    with drafting(gpus.have({}), model, *APART, "-devd", "A0") as server:
        assert guessed(server, expected) > 30
        assert server.ask(COMPLETE, **REQUEST)["system_fingerprint"]
        os.kill(*workers(server, "run"), signal.SIGKILL)
        server.wait_for_log("(?s)the draft model: forming .* signal 9.*draft model: stage 0 .* A0")
        wait_for(lambda: guessed(server, expected) > 30)


@pytest.mark.parametrize(
    ("device", "cause"),
    [
        ({"real": 1}, "cannot allocate a buffer"),
        ({"fault": "abort", "when": "open"}, "MOCK_ASSERT"),
        ({"fault": "abort", "when": 1}, "MOCK_ASSERT"),
        ({"fault": "lose", "when": 12}, "ErrorDeviceLost"),
        ({"fault": "hang", "when": 12}, "a step has not come back|silent"),
    ],
)
def test_a_draft_leaves_a_failing_gpu(model, expected, gpus, device, cause):
    with drafting(gpus.have(device), model, *APART, "-devd", "A0", *hurry(device)) as server:
        wait_for(lambda: guessed(server, expected) > 30 and "no GPU is left" in server.log)
        assert re.search(f"warning: the draft model: .*({cause})", server.log)
        assert server.get("/health").status == 200


def test_no_reply_waits_for_a_draft_that_is_late(model, expected, gpus):
    flags = [*APART, "-devd", "A0", "--spec-deadline-ms", 200, "--stage-timeout", 1000]
    with drafting(gpus.have({}), model, *flags) as server:
        (worker,) = workers(server, "run")
        os.kill(worker, signal.SIGSTOP)
        assert guessed(server, expected) == 0
        os.kill(worker, signal.SIGCONT)
        wait_for(lambda: guessed(server, expected) > 20)
        assert workers(server, "run") == [worker]


def test_a_server_stops_while_its_draft_hangs(model, expected, gpus):
    flags = [*APART, "-devd", "A0", "--spec-deadline-ms", 200, "--stall-timeout", 1000]
    with drafting(gpus.have({"fault": "hang", "when": 3}), model, *flags) as server:
        assert guessed(server, expected) == 0
        (worker,) = workers(server, "run")
    assert not is_alive(worker)


# ---- A vision tower at work ----


def sees(server, seen, file=FIRST, **more):
    """Returns the tokens that were cached."""
    reply = ask(server, question(file), **more)
    assert scores(reply) == seen[file]
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_a_killed_tower_is_replaced(seeing, seen, gpus):
    with gpus.have({}).serve(seeing, *POOL) as server:
        sees(server, seen)
        assert "mock-gpus" not in Path(f"/proc/{server.process.pid}/maps").read_text()
        for turn in range(3):
            os.kill(*workers(server, "vision"), signal.SIGKILL)
            sees(server, seen, SECOND, cache_salt=str(turn))
        assert server.log.count("the vision tower failed on A0: it was ended by signal 9") == 3
        (worker,) = workers(server, "vision")
    assert not is_alive(worker)


@pytest.mark.parametrize(
    ("device", "cause"),
    [
        ({"real": 1}, "cannot allocate a buffer"),
        ({"fault": "abort", "when": "open"}, "MOCK_ASSERT"),
        ({"fault": "starve", "when": 1}, "out of memory"),
        ({"fault": "lose", "when": 1}, "a step failed: ErrorDeviceLost"),
        ({"fault": "overflow", "when": 1}, "not finite"),
        ({"fault": "hang", "when": 1}, "it stopped answering"),
    ],
)
def test_the_cpu_encodes_what_a_gpu_cannot(seeing, seen, gpus, device, cause):
    with gpus.have(device).serve(seeing, *APART, "-mmdev", "A0", *hurry(device)) as server:
        sees(server, seen)
        assert re.search(f"tower failed on A0: .*{cause}.*\n.* runs on the CPU for", server.log)
        assert not workers(server, "vision")


def test_a_gpu_is_tried_again(seeing, seen, gpus):
    gpus.have({"fault": "abort", "when": 1})
    flags = [*APART, "-mmdev", "A0", "--stage-timeout", 0.1]
    with gpus.serve(seeing, *flags) as server:
        sees(server, seen)
        gpus.have({})

        def is_back():
            time.sleep(0.3)
            sees(server, seen, cache_salt=str(time.monotonic()))
            return workers(server, "vision")

        wait_for(is_back)


def test_a_tower_that_hangs_holds_up_no_text_and_no_stop(seeing, gpus):
    gpus.have({"fault": "hang", "when": 1})
    with gpus.serve(seeing, *APART, "-mmdev", "A0", "--stall-timeout", 1000) as server:
        with server.send(CHAT, {"messages": question(FIRST), "max_tokens": 1}):
            wait_for(server.busy_slots)
            assert server.ask(COMPLETE, prompt="x", max_tokens=2)["choices"]
        wait_for(lambda: not server.busy_slots())
        (worker,) = wait_for(lambda: workers(server, "vision"))
    assert not is_alive(worker)


def test_an_images_kv_is_kept_apart_by_where_it_was_encoded(seeing, seen, gpus, tmp_path):
    """The mock's rows are the CPU's, so only the image's name keeps them apart."""

    def start(device):
        flags = [*POOL, *APART, "-mmdev", device, "--disk-cache-min-tokens", 32, "-v"]
        server = gpus.serve(seeing, *flags, BATON_CACHE_DIR=str(tmp_path / "cache"))
        server.wait_for_log("the disk cache is ready")
        return server

    gpus.have({}, {})
    for device, known in [("A0", False), ("A1", False), ("cpu", False), ("A0", True)]:
        with start(device) as server:
            assert (sees(server, seen) >= 64) == known

    with start("A0") as server:
        assert sees(server, seen, SECOND) < 64 <= sees(server, seen, SECOND)
        gpus.have()
        os.kill(*workers(server, "vision"), signal.SIGKILL)
        sees(server, seen, SECOND, cache_salt="other")
        before = encoded_tokens(server)
        assert sees(server, seen, SECOND) < 64 and encoded_tokens(server) > before


# ---- Both ----


def test_a_sleeping_model_leaves_the_gpu(model, expected, seeing, seen, gpus):
    def sleeps(server):
        server.wait_for_log("until it is asked for")
        assert not workers(server, "run") and not workers(server, "vision")

    with drafting(gpus.have({}), model, "--sleep-idle-seconds", 0.3) as server:
        assert guessed(server, expected) > 30
        sleeps(server)
        assert guessed(server, expected) > 30
    with gpus.serve(seeing, *POOL, "--sleep-idle-seconds", 0.3) as server:
        sleeps(server)
        sees(server, seen)
        assert "warning" not in server.log

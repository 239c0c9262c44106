"""Mixtures that are larger than their memory, whose experts are read as they are routed to."""

import contextlib
import json
import math
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from support.metrics import counter
from support.mock_gpus import Gpus
from support.models import family_models as families
from support.models import logits
from support.models import quantised_models as quantised
from support.models import tiny_models as tiny
from support.paths import BUILD
from support.serving import COMPLETE, Server, wait_for
from support.staging import baton, bits, complete, plan, request, topology

MIB = 1 << 20
CAP = ["--max-memory-mib", 4, "-c", 1024]
MARKER = 256  # No request() has this token, and no reply.
FIRST_EXPERT = "model.layers.1.block_sparse_moe.experts.0.w2.weight"


def mixtral_shapes(width, hidden, experts, layers):
    config = families.config_of("mixtral") | {
        "hidden_size": width,
        "intermediate_size": hidden,
        "num_local_experts": experts,
        "num_hidden_layers": layers,
    }
    shapes = {"model.norm.weight": (width,)}
    shapes |= dict.fromkeys(("model.embed_tokens.weight", "lm_head.weight"), (273, width))
    own = {f"{norm}_layernorm": (width,) for norm in ("input", "post_attention")}
    own |= {f"self_attn.{part}_proj": (width // (1 + (part in "kv")), width) for part in "qkvo"}
    own["block_sparse_moe.gate"] = (experts, width)
    for expert in range(experts):
        for part, shape in enumerate([(hidden, width), (width, hidden), (hidden, width)]):
            own[f"block_sparse_moe.experts.{expert}.w{part + 1}"] = shape
    for layer in range(layers):
        shapes |= {f"model.layers.{layer}.{name}.weight": own[name] for name in own}
    return config, shapes


def mixtral(*sizes):
    config, shapes = mixtral_shapes(*sizes)
    return config, {name: families.make_tensor("mixtral", name, shapes[name], 0) for name in shapes}


def assert_streams_alike(monkeypatch, model, quant="auto"):
    """With no room for any expert, a few rows at a time go through every way of reading them."""
    tokens = tiny.random_tokens(39)
    expected = logits.compute(model, tokens, quant=quant)
    monkeypatch.setenv("MEMORY_LIMIT", "1")
    description, actual = logits.call(model, tokens, "cpu", quant)
    monkeypatch.delenv("MEMORY_LIMIT")
    assert int(re.search(r"read (\d+) bytes", description["log"])[1]) > 0
    assert np.isfinite(expected).all() and actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    "name",
    ["gpt-oss", "gpt-oss-mxfp4", "gemma4-experts", "deepseek4", "nemotron-latent", "inkling"],
)
def test_families_give_the_same_bits(tmp_path, monkeypatch, name):
    assert_streams_alike(monkeypatch, families.write_folder(tmp_path / "model", name))
    if families.has_gguf(name):
        assert_streams_alike(monkeypatch, families.write_gguf(tmp_path / "model.gguf", name))


@pytest.fixture(scope="module")
def wide():
    return mixtral(128, 256, 3, 1)


@pytest.mark.parametrize("kind", [kind for kind in quantised.FORMATS if kind != "mlx-mixed"])
def test_quantised_folders_give_the_same_bits(tmp_path, monkeypatch, wide, kind):
    config, weights = wide
    tensors, _ = quantised.quantise(kind, weights, wanted=r"\.w\d")
    assert_streams_alike(monkeypatch, quantised.write_quantised(tmp_path, kind, config, tensors))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """6.4 MiB once loaded. The first element of the stream says whether a row's token is MARKER,
    and only then is expert 0 chosen."""
    config, weights = mixtral(64, 1024, 16, 2)
    weights["model.embed_tokens.weight"][:, 0] = -8
    weights["model.embed_tokens.weight"][MARKER, 0] = 8
    for name, values in weights.items():
        if re.search(r"o_proj|w2", name):
            values[0] = 0
        if name.endswith("gate.weight"):
            values[:, 0] = values[0] = 0
            values[0, 0] = 100
    return families.write_files(tmp_path_factory.mktemp("mixture"), config, weights, "BF16")


@pytest.fixture(scope="module")
def asked(model):
    """Two requests, of which the second has MARKER, and their replies with all in memory."""
    bodies = [request(seed, 60, 12) for seed in (1, 2)]
    bodies[1]["prompt"][-1] = MARKER
    with Server(model) as server:
        replies = [complete(server, body) for body in bodies]
        assert counter(server, "expert_uses_total") == 0 and "from disk" not in server.log
    return bodies, replies


def offset_of(folder, name):
    with (folder / "model.safetensors").open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        return 8 + size + json.loads(file.read(size))[name]["data_offsets"][0]


def bad_sector(model, bad):
    """The environment in which FIRST_EXPERT cannot be read while that file exists."""
    return {
        "LD_PRELOAD": str(BUILD / "tests" / "mock-bad-sector.so"),
        "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
        "BAD_OFFSET": str(offset_of(model, FIRST_EXPERT) + 100),
        "BAD_WHILE": str(bad),
    }


@pytest.mark.parametrize(
    "stages", [[], ["--stages", 2], ["--tensor-parallel", 2]], ids=["alone", "stages", "ranks"]
)
def test_a_bad_sector_fails_only_the_requests_that_need_it(tmp_path, model, asked, stages):
    bodies, replies = asked
    bad = tmp_path / "bad"
    bad.touch()
    env = bad_sector(model, bad)
    together = ["-np", 2, "--batch-wait-ms", 300, "--no-disk-cache"]
    with Server(model, *CAP, *together, *stages, env=env) as server, ThreadPoolExecutor() as pool:
        spared, failed = pool.map(lambda body: server.post(COMPLETE, body), bodies)
        assert bits(spared.json["choices"]) == replies[0]
        assert failed.status == 503
        assert "expert 0 of layer 1 from its file: Input/output error" in failed.data.decode()
        bad.unlink()
        again = pool.map(lambda body: complete(server, body), bodies)
        assert list(again) == replies and server.get("/health").status == 200

        assert re.search(r"experts  read from disk .* 6\.\d MiB; at least \d\d% stay", server.log)
        assert 0 < counter(server, "expert_hits_total") < counter(server, "expert_uses_total")
        resident = counter(server, "expert_resident_bytes")
        assert MIB < resident < min(4 * MIB, counter(server, "expert_read_bytes_total"))


@pytest.mark.skipif(not (BUILD / "baton-ggml.so").exists(), reason="baton was built without ggml")
def test_a_gpu_is_not_blamed_for_a_bad_sector(tmp_path, model, asked):
    bodies, _ = asked
    bad = tmp_path / "bad"
    bad.touch()
    env = bad_sector(model, bad) | {"OMP_WAIT_POLICY": "passive"}
    flags = ["--device", "ggml-cpu", "--cpu-moe", "-np", 2, "--batch-wait-ms", 300]
    with Server(model, *CAP, *flags, env=env) as server, ThreadPoolExecutor() as pool:
        for _ in range(2):
            spared, failed = pool.map(lambda body: server.post(COMPLETE, body), bodies)
            assert (spared.status, failed.status) == (200, 503)
            assert "expert 0 of layer 1 from its file: Input/output error" in failed.data.decode()
        bad.unlink()
        assert server.post(COMPLETE, bodies[1]).status == 200
        (stage,) = topology(server)["stages"]
        held = stage["weight_bytes"] + stage["kv_bytes"] + stage["cpu_expert_bytes"]
        assert stage["offloaded"] and stage["streamed_bytes"] > 2 * MIB and held < 4 * MIB
        assert 0 < counter(server, "expert_resident_bytes") <= stage["cpu_expert_bytes"]


def test_a_given_gpu_keeps_to_the_cap(tmp_path, model, asked):
    bodies, replies = asked
    gpus = Gpus(tmp_path).have({})
    flags = [*CAP, "-dev", "A0", "--layers", "0-2"]
    with gpus.serve(model, *flags, "--cpu-moe") as server:
        assert complete(server, bodies[0]) == replies[0] and "warning" not in server.log
        (stage,) = topology(server)["stages"]
        held = stage["weight_bytes"] + stage["kv_bytes"] + stage["cpu_expert_bytes"]
        assert stage["streamed_bytes"] > 2 * MIB and 3 * MIB < held < 4 * MIB
    done = baton("serve", model, "--port", 0, *flags, **gpus.environment)
    assert done.returncode != 0
    assert re.search(r"needs 6\.\d MiB on these stages; .* try --cpu-moe", done.stderr)


def test_a_cap_below_the_dense_parts_is_refused(model):
    done = baton("serve", model, "--port", 0, "--max-memory-mib", 1, "-c", 8192)
    assert done.returncode != 0 and "warning" not in done.stderr
    assert re.search(r"needs 8\.\d MiB .* over 2\.\d MiB even with its experts on", done.stderr)


def test_each_stage_goes_by_its_own_memory(tmp_path, model):
    hostfile = tmp_path / "hosts"
    hostfile.write_text("localhost memory=1G\nother memory=130M\n")
    roomy, short = plan(model, "--hostfile", hostfile, "-c", 1024)
    assert roomy["streamed_bytes"] == 0 and roomy["weight_bytes"] > 3 * MIB
    assert short["streamed_bytes"] > MIB and short["weight_bytes"] + short["kv_bytes"] < 2 * MIB
    assert "Stage 1 reads a further" in baton("plan", model, "--hostfile", hostfile).stdout


def write_hollow(folder, *sizes):
    """Its tensors are a hole in the file."""
    config, shapes = mixtral_shapes(*sizes)
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    folder = families.write_files(folder, config | {"max_position_embeddings": 16384}, {})
    file, text = folder / "model.safetensors", json.dumps(header).encode()
    file.write_bytes(len(text).to_bytes(8, "little") + text)
    os.truncate(file, 8 + len(text) + end)
    return folder


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    folder = write_hollow(tmp_path_factory.mktemp("hollow") / "huge", 1024, 1 << 16, 512, 11)
    yield folder
    (folder / "model.safetensors").unlink()


def test_a_mixture_larger_than_the_machine_needs_no_flag(huge):
    shown = baton("inspect", huge).stdout
    assert "needs       1.1 TiB for all its weights" in shown and "with experts on disk" in shown
    with Server(huge, "--no-disk-cache") as server:
        machine_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        assert 0 < counter(server, "weight_bytes") < 0.8 * machine_bytes
        assert "experts  read from disk" in server.log and "warning" not in server.log


def test_a_given_gpu_streams_the_experts_that_its_host_cannot_hold(tmp_path, huge):
    gpus = Gpus(tmp_path).have({})
    (stage,) = gpus.plan(huge, "-dev", "A0", "--layers", "0-11", "--cpu-moe")
    machine_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert 0 < stage["cpu_expert_bytes"] < 0.8 * machine_bytes < stage["streamed_bytes"]


def test_a_streamed_model_keeps_its_context_beside_others(huge, model):
    with Server(huge, f"small={model}", "--no-disk-cache") as server:
        assert re.search(r"context +16384 tokens", server.log)


# ---- Hashing the files ----


def takes_direct_reads(file):
    try:
        os.close(os.open(file, os.O_RDONLY | os.O_DIRECT))
    except OSError:
        return False
    return True


def reads_directly(server):
    for entry in Path(f"/proc/{server.process.pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            if int(re.search(r"flags:\s+(\d+)", entry.read_text())[1], 8) & os.O_DIRECT:
                return True
    return False


def test_a_streamed_models_hash_holds_up_no_reply_and_spares_the_page_cache(tmp_path):
    """The file has 48 GiB, so it is still being hashed."""
    file = write_hollow(tmp_path / "large", 512, 4096, 512, 8) / "model.safetensors"
    with Server(file.parent, "--max-memory-mib", 256, "-c", 256, "--no-disk-cache") as server:
        wait_for(lambda: reads_directly(server) == takes_direct_reads(file))
        assert not server.ask(COMPLETE, prompt=[1], max_tokens=1).get("system_fingerprint")
    file.unlink()


def test_streaming_leaves_the_fingerprint_as_it_is(model):
    def fingerprint(*flags):
        with Server(model, *flags, "--no-disk-cache") as server:
            return server.ask(COMPLETE, prompt=[1], max_tokens=1)["system_fingerprint"]

    usual = fingerprint("-c", 1024)
    assert usual and fingerprint(*CAP) == usual

"""Where a mixture's experts go, and the context of a model that does not fit, on mock GPUs."""

import re

import pytest

from support.mock_gpus import AMPLE, WORK, Gpus, free, layout
from support.models import family_models, hybrid_models, tiny_models
from support.serving import Server
from support.staging import MODEL_SETTINGS, baton, complete, ready_stages, request, topology

LAYERS = 6
FLAGS = ["--quant", "none"]
POOL = [*FLAGS, "-c", 256]
STAGE_WORK = 128 << 20  # What a stage that was given sets aside.
BODY = request(0, 40, 8)


@pytest.fixture
def gpus(tmp_path):
    return Gpus(tmp_path)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    settings = {"num_hidden_layers": LAYERS, "layer_types": ["full_attention"] * LAYERS}
    settings |= {"num_experts": 40, "mtp_num_hidden_layers": 0, "max_position_embeddings": 1 << 16}
    return hybrid_models.write_folder(tmp_path_factory.mktemp("moe") / "m", "qwen35moe", **settings)


@pytest.fixture(scope="module")
def holding(model, tmp_path_factory):
    """The bytes for every layer, so many of which have their experts, with POOL."""
    ample = Gpus(tmp_path_factory.mktemp("sizes")).have({})
    none, every = (ample.plan(model, *POOL, *flags)[0] for flags in (["--cpu-moe"], []))
    each = (every["weight_bytes"] - none["weight_bytes"]) // LAYERS
    assert each > none["weight_bytes"] / LAYERS
    return lambda layers: WORK + none["weight_bytes"] + none["kv_bytes"] + layers * each


def left(stages):
    return [stage["cpu_experts_end"] for stage in stages]


def context(server):
    return int(re.search(r"context +(\d+) tokens", server.log)[1])


# ---- By default ----


def test_experts_are_fitted_to_the_byte_once_all_layers_have_a_place(model, gpus, holding):
    for kept in (0, 2, LAYERS):
        stages = gpus.have(free(holding(kept))).plan(model, *POOL)
        assert (layout(stages), left(stages)) == ([("A0", 0, LAYERS)], [LAYERS - kept])
    assert left(gpus.have(free(holding(2) - 10)).plan(model, *POOL)) == [LAYERS - 1]
    table = baton("plan", model, *POOL, **gpus.environment).stdout
    assert re.search(r"Stage 0 leaves the experts of layers 0-5 to the CPU: [\d.]+ MiB", table)

    stages = gpus.have(free(holding(0) - 10)).plan(model, *POOL)
    assert (layout(stages), left(stages)) == ([("A0", 0, 5), ("cpu", 5, 6)], [5, 0])
    stages = gpus.have(free(holding(1))).plan(model, *POOL, "-ngl", 3)
    assert (layout(stages), left(stages)) == ([("A0", 0, 3), ("cpu", 3, 6)], [2, 0])


def test_two_gpus_each_keep_some(model, gpus, holding):
    stages = gpus.have(*[free(holding(2))] * 2).plan(model, *POOL)
    assert (layout(stages), left(stages)) == ([("A0", 0, 3), ("A1", 3, 6)], [1, 4])
    assert layout(gpus.plan(model, *POOL, "--cpu-moe")) == [("A0", 0, LAYERS)]


def test_a_gpu_that_cannot_run_experts_runs_the_rest(model, gpus):
    stages = gpus.have({"experts": "none"}).plan(model, *POOL)
    assert (layout(stages), left(stages)) == ([("A0", 0, LAYERS)], [LAYERS])


def test_a_gpu_that_runs_out_of_memory_gives_up_experts_first(model, gpus, holding):
    with Server(model, *POOL) as server:
        expected = complete(server, BODY)
    with gpus.have({"real": holding(4)}).serve(model, *POOL) as server:
        (stage,) = ready_stages(server)
        assert (stage["end_layer"], stage["cpu_experts_end"]) == (LAYERS, 3)
        assert topology(server)["launches"] == 3
        assert "stage 0  the experts of layers 0-3 on the CPU" in server.log
        assert complete(server, BODY) == expected
        (shown,) = server.get("/api/ps").json["models"]
        assert shown["size"] - shown["size_vram"] == stage["cpu_expert_bytes"] > 0


def test_the_passes_of_a_loop_count_their_experts_once(gpus, tmp_path):
    model = family_models.write_folder(tmp_path / "looped", "inkling")
    whole, split = (gpus.have({}).plan(model, *POOL, *more)[0] for more in ([], ["-cmoe"]))
    (part,) = gpus.have(free(WORK + split["weight_bytes"] + split["kv_bytes"])).plan(model, *POOL)
    assert 0 < part["cpu_expert_bytes"] < split["cpu_expert_bytes"]
    for stage in (part, split):
        held = stage["weight_bytes"] + stage["cpu_expert_bytes"]
        assert stage["end_layer"] == 15 and held == pytest.approx(whole["weight_bytes"], abs=15)


# ---- As asked ----


@pytest.mark.parametrize(
    ("given", "end"),
    [
        ("-cmoe -ncmoe 2", LAYERS),
        ("--n-cpu-moe 2", 2),
        ("-ncmoe 99", LAYERS),
        ("-ncmoe 2 --device A0 --layers 0-6", 2),
        ("-ot exps=CPU", LAYERS),
        (r"-ot \.ffn_.*_exps\.=CPU", LAYERS),
        (r"-ot .ffn_(up|down)_exps.=CPU,blk\.\d+\.ffn_gate_exps=CPU", LAYERS),
        (r"--override-tensor blk\.[0-2]\.ffn_.*_exps=CPU", 3),
        (r"-ot blk\.[1-2]\.ffn_.*_exps=CPU", None),
        ("-ot .ffn_(up|down)_exps.=CPU", None),
        ("-ot ffn_.*=CPU", None),
        ("-ot exps=CPU,output=CPU", None),
        ("-ot exps=CUDA0", None),
        ("-ot (exps=CPU", None),
    ],
)
def test_flags(model, gpus, given, end):
    """With None, the flag is reported."""
    with gpus.have({}).serve(model, *POOL, *given.split()) as server:
        assert left(ready_stages(server)) == [end or 0]
        assert bool(re.search("ignored.*--override-tensor", server.log)) == (end is None)


@pytest.mark.parametrize(
    ("name", "value", "end"),
    [("CPU_MOE", "1", LAYERS), ("N_CPU_MOE", "2", 2), ("OVERRIDE_TENSOR", "exps=CPU", LAYERS)],
)
def test_variables(model, gpus, name, value, end):
    with gpus.have({}).serve(model, *POOL, **{f"LLAMA_ARG_{name}": value}) as server:
        assert left(ready_stages(server)) == [end] and "ignored" not in server.log


def test_more_experts_than_were_named_go_if_they_must(model, gpus, holding):
    assert left(gpus.have(free(holding(2))).plan(model, *POOL, "-ncmoe", 1)) == [4]


def test_experts_on_the_cpu_do_not_count_against_the_gpu_that_models_share(model, gpus, holding):
    gpus.have({"free": 3 * holding(0)})
    for flags, staying in (([], ["b"]), (["--cpu-moe"], ["a", "b"])):
        with gpus.serve(f"a={model}", f"b={model}", *POOL, *flags) as server:
            complete(server, BODY | {"model": "b"})
            assert sorted(item["name"] for item in server.get("/api/ps").json["models"]) == staying


# ---- The context ----


def token_bytes(gpus, model, *flags):
    (small,), (large,) = (gpus.have({}).plan(model, *flags, "-c", size) for size in (1024, 2048))
    return (large["kv_bytes"] - small["kv_bytes"]) // 1024


def test_experts_make_way_for_a_useful_context(model, gpus, holding):
    gpus.have(free(holding(2) + (32768 - 256) * token_bytes(gpus, model, *FLAGS)))
    with gpus.serve(model, *FLAGS) as server:
        assert context(server) == 32768 and left(ready_stages(server)) == [LAYERS - 2]
    with gpus.serve(model, *FLAGS, "--sleep-idle-seconds", 600) as server:
        assert context(server) == 32768
    with gpus.serve(model, *FLAGS, "--max-model-len", 8192) as server:
        assert context(server) == 8192 and left(ready_stages(server)) == [0]


def test_a_dense_model_that_is_split_gives_up_to_half_its_layers_for_it(gpus, tmp_path):
    model = tiny_models.write_gguf(tmp_path / "m.gguf", **MODEL_SETTINGS)
    each = token_bytes(gpus, model) // 7
    with gpus.have({"free": AMPLE}).serve(model, "-ngl", 3) as server:
        assert context(server) >= 32768

    (stage, _) = gpus.plan(model, "-ngl", 6, "-c", 4096)
    gpus.have(free(WORK + stage["weight_bytes"] + stage["kv_bytes"]))
    with gpus.serve(model) as server:
        stage, _ = ready_stages(server)
        spare = stage["memory_bytes"] - WORK - stage["weight_bytes"] - stage["kv_bytes"]
        assert stage["end_layer"] == 3 and context(server) >= 8192 and spare < 3 * 1024 * each


def test_given_stages_size_the_pool_without_the_experts_that_they_leave(model, gpus, holding):
    flags = [*FLAGS, "-dev", "A0", "--layers", f"0-{LAYERS}", "--cpu-moe"]
    gpus.have(free(STAGE_WORK + holding(1)))
    done = baton("plan", model, *flags, "-c", 256, **gpus.environment)
    assert done.returncode == 0 and "warning" not in done.stderr

    each = token_bytes(gpus, model, *FLAGS)
    gpus.have(free(STAGE_WORK + holding(0) + 32768 * each))
    (stage,) = gpus.plan(model, *flags)
    spare = stage["memory_bytes"] - STAGE_WORK - stage["weight_bytes"]
    assert stage["kv_bytes"] == pytest.approx(0.75 * spare, rel=0.02)

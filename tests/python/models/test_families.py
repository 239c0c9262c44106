"""The families of support/models/recipes: as transformers has them, and exact."""

import itertools
import json
import random
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest

from support.models import family_models as families
from support.models import logits
from support.models import tiny_models as tiny
from support.models.dense_logits import TOLERANCE
from support.models.family_logits import compute, error_of, typical_divergence
from support.models.family_models import RECIPES, golden, write_folder, write_gguf
from support.models.logits import DAMAGED, UNSUPPORTED, Refused, assert_refused
from support.paths import BUILD, GOLDEN_FOLDER, ROOT
from support.serving import COMPLETE, Server
from support.skips import download

IN_GGUF = [name for name in RECIPES if families.has_gguf(name)]
FORMS = {
    "folder": lambda path, name: write_folder(path, name),
    "resaved-bf16": lambda path, name: write_folder(path, name, resaved=True, dtype="BF16"),
    "gguf": lambda path, name: families.converted(name),
    "gguf-f16": lambda path, name: write_gguf(path / "m.gguf", name, dtype="F16"),
}


# ---- Against transformers and the converter ----


@pytest.mark.parametrize(
    ("name", "form"),
    [(name, form) for name in RECIPES for form in FORMS if name in IN_GGUF or "gguf" not in form],
)
def test_logits_match_transformers(tmp_path, name, form):
    model = FORMS[form](tmp_path, name)
    if "mxfp4" in name:  # On the CPU, quantised weights meet eight-bit activations.
        assert error_of(model, name, "reference") < TOLERANCE
        assert typical_divergence(compute(model, name, "reference"), compute(model, name)) < 1e-3
        return
    assert error_of(model, name) < TOLERANCE
    assert form != "folder" or error_of(model, name, "reference") < TOLERANCE


@pytest.mark.parametrize("name", RECIPES)
def test_ranks_give_identical_logits(tmp_path, name):
    models = [(write_folder(tmp_path, name), "q8_0")]
    models += [(families.converted(name), "none")] if name in IN_GGUF else []
    for model, quant in models:
        alone, split = (compute(model, name, device, quant) for device in ("cpu", "ranks"))
        assert alone.tobytes() == split.tobytes()


def test_any_matrix_may_be_kept_in_several_tensors(tmp_path):
    """Phi-3 cuts its fused matrices up, so these are views of rows too."""
    name = "phi3-long"
    floats = families.make_weights(name, golden(name)["shapes"])
    parts = dict(floats)
    for key in [key for key in floats if re.search(r"(qkv|gate_up)_proj", key)]:
        shape = parts.pop(key).shape
        parts |= families.as_mxfp4(key, (1, *shape[::-1]), 0)
        blocks = families.mxfp4_blocks(parts[f"{key}_blocks"], parts[f"{key}_scales"])
        floats[key] = gguf.dequantize(blocks[0], gguf.GGMLQuantizationType.MXFP4)
    assert len(parts) > len(floats)
    config = families.config_of(name)
    expected = compute(families.write_files(tmp_path / "floats", config, floats), name, "reference")
    model = families.write_files(tmp_path / "parts", config, parts)
    np.testing.assert_array_equal(compute(model, name, "reference"), expected)

    del parts["model.layers.1.self_attn.qkv_proj.weight_scales"]
    with pytest.raises(Refused, match="no tensor model.layers.1.self_attn.qkv_proj.weight_scales"):
        compute(families.write_files(tmp_path / "lacking", config, parts), name)


@pytest.mark.parametrize(
    ("name", "changes"),
    [(name, slip) for name in RECIPES for slip in RECIPES[name].get("slips", [])],
)
def test_a_slip_in_a_setting_would_show(tmp_path, name, changes):
    assert error_of(write_folder(tmp_path, name, **changes), name) > 2 * TOLERANCE


def test_fused_tensors_in_gguf_change_no_bit(tmp_path):
    plain = families.gguf_tensors("qwen3-moe")
    fusions = {"attn_qkv": ["attn_q", "attn_k", "attn_v"]}
    fusions["ffn_gate_up_exps"] = ["ffn_gate_exps", "ffn_up_exps"]
    changes = {}
    for layer, (whole, parts) in itertools.product(range(2), fusions.items()):
        names = [f"blk.{layer}.{part}.weight" for part in parts]
        changes[f"blk.{layer}.{whole}.weight"] = np.concatenate([plain[n] for n in names], -2)
        changes |= dict.fromkeys(names)
    apart, fused = (
        compute(write_gguf(tmp_path / "m.gguf", "qwen3-moe", dtype="Q8_0", tensors=t), "qwen3-moe")
        for t in ({}, changes)
    )
    assert np.array_equal(apart, fused)


def test_the_first_gpt_oss_files_do_not_say_how_yarn_rounds(tmp_path):
    metadata = {"gpt-oss.rope.scaling.yarn_truncate": None}
    model = write_gguf(tmp_path / "m.gguf", "gpt-oss", metadata=metadata)
    assert error_of(model, "gpt-oss") < TOLERANCE


@pytest.mark.parametrize("name", ["gemma4", "gemma4-experts", "mixtral", "gpt-oss", "phi3", "gpt2"])
def test_quantised_weights_stay_close(tmp_path, name):
    folder = write_folder(tmp_path, name)
    rounded = compute(folder, name, quant="q8_0")
    stored = compute(write_gguf(tmp_path / "m.gguf", name, dtype="Q8_0"), name)
    assert 1e-6 < typical_divergence(compute(folder, name), rounded) < 0.01
    assert typical_divergence(stored, rounded) < 0.01


def test_tensors_beside_the_language_model_are_ignored(tmp_path):
    weights = families.make_weights("gemma4", golden("gemma4")["shapes"])
    weights["model.vision_tower.patches.weight"] = np.ones((2, 3, 2, 4, 4), np.float32)
    weights["model.audio_tower.position_ids"] = np.arange(5)
    for part in ("k_proj", "k_norm"):  # Of a layer that borrows its keys.
        weights[f"model.language_model.layers.5.self_attn.{part}.weight"] = np.ones(3, np.float32)
    model = families.write_files(tmp_path, families.config_of("gemma4"), weights)
    assert error_of(model, "gemma4") < TOLERANCE


@pytest.mark.parametrize("form", ["folder", "gguf"])
def test_suppressed_tokens_are_never_sampled(tmp_path, form):
    suppressed = [ord("A"), 1 << 30]
    if form == "gguf":
        metadata = {"tokenizer.ggml.suppress_tokens": suppressed}
        model = write_gguf(tmp_path / "m.gguf", "gemma4", metadata=metadata)
    else:
        model = write_folder(tmp_path, "gemma4")
        tiny.write_json(model / "generation_config.json", {"suppress_tokens": suppressed})
    with Server(model) as server:
        bias = {ord("A"): 100, ord("B"): 50}
        reply = server.ask(COMPLETE, prompt="x", max_tokens=4, temperature=0, logit_bias=bias)
    assert reply["choices"][0]["text"] == "BBBB"


@pytest.mark.parametrize(("name", "parameters"), [("gpt2", 124_439_808), ("granite", 352_379_904)])
def test_real_models_match_transformers(name, parameters):
    record = json.loads((GOLDEN_FOLDER / f"{name}_logprobs.json").read_text())
    folder = download(record["model"])
    description, rows = logits.call(folder, record["tokens"], "cpu", "none")
    best = np.array(record["best"])
    logprobs = np.take_along_axis(logits.log_softmax(rows), best, axis=1)
    assert np.abs(logprobs - record["logprobs"]).max() < 0.05
    assert (rows.argmax(axis=1) == best[:, 0]).mean() >= 0.99
    assert description["parameters"] == parameters


# ---- Exactness ----

PROMPTS = [[32 + token % 95 for token in tiny.random_tokens(n, seed=n)] for n in (280, 70, 9)]
# Printable bytes that no merge joins, so that a reply's text gives its tokens back.
FAVOURED = dict.fromkeys(map(str, b"ABCDEFGHIJKLMNOPQRSTUVWXYZ"), 30)


def complete(server, prompt, **fields):
    settings = {"max_tokens": 50, "seed": 1, "temperature": 2, "logprobs": 2}
    reply = server.ask(COMPLETE, prompt=prompt, logit_bias=FAVOURED, **settings, **fields)
    return reply["choices"][0], reply["usage"]


@pytest.mark.parametrize("name", RECIPES)
def test_company_guesses_stages_and_caches_change_no_bit(tmp_path, name):
    model = write_folder(tmp_path / "model", name)
    with Server(model, "-c", 2048, "--spec", "off", "--kv-reuse", "off") as server:
        alone = [complete(server, prompt)[0] for prompt in PROMPTS]
    assert all(len(set(choice["text"])) > 8 for choice in alone)

    def guided(prompt, choice):
        guess = "".join("?" if i % 7 == 6 else c for i, c in enumerate(choice["text"]))
        return complete(server, prompt, prediction={"type": "content", "content": guess})

    flags = ["--prefill-chunk", 24, "--prefill-start", 24, "--prefill-max", 24, "--no-repack"]
    flags += ["-c", 2048, "--stages", 2, "--spec", "ngram", "--spec-fixed"]
    cache = {"BATON_CACHE_DIR": str(tmp_path / "cache")}
    with Server(model, *flags, env=cache) as server:
        with ThreadPoolExecutor(len(PROMPTS)) as pool:
            together = list(pool.map(guided, PROMPTS, alone))
        again, usage = complete(server, PROMPTS[0])
        stages = server.get("/v1/topology").json["stages"]
    assert [choice for choice, _ in together] == alone
    assert again == alone[0]
    assert usage["prompt_tokens_details"]["cached_tokens"] >= 256
    for kind in ("accepted", "rejected"):
        counts = (u["completion_tokens_details"][f"{kind}_prediction_tokens"] for _, u in together)
        assert sum(counts) > 0
    assert [stage["timings"]["steps"] > 0 for stage in stages] == [True, True]
    with Server(model, *flags, "--tensor-parallel", 2, env=cache) as server:
        restored, usage = complete(server, PROMPTS[0])
    assert restored == alone[0]
    assert usage["prompt_tokens_details"]["cached_tokens"] >= 256


# ---- Refusals ----


@pytest.mark.parametrize(
    ("name", "changes", "status", "cause"),
    [
        ("gemma3", {"model_type": "gemma3n"}, UNSUPPORTED, '"gemma3n", and baton runs llama'),
        ("gemma3", {"use_bidirectional_attention": True}, UNSUPPORTED, "bidirectional"),
        ("gemma4", {"text_config": 3}, DAMAGED, "text_config"),
        ("gemma4-experts", {"num_kv_shared_layers": 1}, DAMAGED, "no earlier layer of its type"),
        ("gemma4-experts", {"per_layer_config": {"1": {"head_dim": 0}}}, DAMAGED, "head_dim of 0"),
        ("mixtral", {"num_experts_per_tok": 5}, DAMAGED, "from 1 to 4"),
        ("mixtral", {"num_local_experts": 3}, DAMAGED, "gate.weight is 4 x 64"),
        ("gpt-oss", {"swiglu_alpha": 2}, UNSUPPORTED, "swiglu_alpha"),
        ("gpt-oss-mxfp4", {"intermediate_size": 64}, DAMAGED, "blocks does not fit"),
        ("phi3-long", {"partial_rotary_factor": 1}, DAMAGED, "not a list of 8 numbers"),
        ("gpt2", {"n_head": 5}, DAMAGED, "5 heads"),
        ("gpt2", {"architectures": ["GPT2ForTokenClassification"]}, UNSUPPORTED, "Classification"),
    ],
)
def test_configs_that_cannot_run(tmp_path, name, changes, status, cause):
    assert_refused(write_folder(tmp_path, name, **changes), status, cause)


def test_a_refusal_lists_the_architectures_that_the_manual_does(tmp_path):
    manual = (ROOT / "docs" / "models.md").read_text()
    table = manual.split("## Families")[1].split("\n\n")[1]
    rows = [line.split("|") for line in table.splitlines()[2:]]
    adapter = tmp_path / "lora" / "adapter_model.safetensors"
    adapter.parent.mkdir()
    for path in (adapter, adapter.with_name("adapter_config.json")):
        path.touch()
    for model, cause, column in [
        (write_folder(tmp_path / "other", "phi3", model_type="mamba"), '"mamba"', 2),
        (adapter, "LoRA", 2),
        (
            tiny.write_gguf(tmp_path / "a.gguf", metadata={"general.architecture": "rwkv7"}),
            "rwkv7",
            3,
        ),
        (tiny.write_gguf(tmp_path / "b.gguf", metadata={"general.type": "adapter"}), "LoRA", 3),
    ]:
        with pytest.raises(Refused, match=cause) as caught:
            logits.describe(model)
        listed = re.split("baton runs |one of ", caught.value.message)[1].strip().split(", ")
        assert set(listed) == {name for row in rows for name in re.findall("`(.+?)`", row[column])}


def test_the_decode_limit_counts_only_the_chosen_experts(tmp_path):
    def bytes_a_step(chosen):
        model = write_folder(tmp_path, "mixtral", num_experts_per_tok=chosen)
        command = [BUILD / "baton", "bench", model, *"-t 1 -r 1 -n 2 -w memory:1,decode".split()]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        rate, limit = (float(re.search(f"{k}: ([0-9.]+)", log)[1]) for k in ("bandwidth", "limit"))
        return rate * 1e9 / limit

    expert_bytes = 2 * 3 * 64 * 96 * 34 / 32  # Two layers of three matrices in Q8_0.
    assert bytes_a_step(4) - bytes_a_step(1) == pytest.approx(3 * expert_bytes, rel=0.2)


def test_a_weight_of_integers_is_refused(tmp_path):
    weights = families.make_weights("phi3", golden("phi3")["shapes"])
    weights["model.norm.weight"] = np.ones(64, np.int8)
    model = families.write_files(tmp_path, families.config_of("phi3"), weights)
    assert_refused(model, UNSUPPORTED, "model.norm.weight is I8, and baton runs")


@pytest.mark.parametrize("name", RECIPES)
def test_any_wrong_setting_is_refused_or_runs(tmp_path, name):
    chance, refusals = random.Random(3), 0
    path = write_folder(tmp_path, name, resaved=True) / "config.json"
    config = golden(name)["config"]
    config = config | config.get("text_config", {}) | {"text_config": None}
    for key in config:
        wrong = chance.choice([0, 1, 2, 3, 33, 1 << 24, -1, 0.5, True, None, [1], {}])
        tiny.write_json(path, config | {key: wrong})
        try:
            logits.compute(tmp_path, [1, 2])
        except Refused as refusal:
            assert str(tmp_path) in refusal.message
            refusals += 1
    assert refusals >= 5

"""LoRA adapters give the logits that PEFT does, on every family and from both formats."""

import json

import numpy as np
import pytest

from support.models import adapters, converter, hybrid_models, logits, low_bit_models
from support.models import family_models as families
from support.models import quantised_models as quantised
from support.models import tiny_models as tiny
from support.models.adapters import PREFIX, TOKENS, Adapter, shapes_of
from support.models.dense_logits import TOLERANCE
from support.models.family_logits import typical_divergence
from support.models.logits import DAMAGED, UNSUPPORTED, Refused
from support.paths import BUILD, GOLDEN_FOLDER

GOLDEN = json.loads((GOLDEN_FOLDER / "adapters.json").read_text())
QUERY = f"{PREFIX}model.layers.0.self_attn.q_proj"
TABLE = f"{PREFIX}model.embed_tokens"


def compute(model, *given, device="cpu", quant="none"):
    return logits.compute(model, TOKENS, device, quant, adapters=given)


def error_of(name, model, *given, device="cpu"):
    return np.abs(adapters.sample(compute(model, *given, device=device)) - GOLDEN[name]).max()


# ---- Against PEFT ----


@pytest.mark.parametrize("name", adapters.CASES)
def test_logits_match_peft(tmp_path, name):
    model, adapter = adapters.write_case(name, tmp_path / "model")
    folder = adapter.write_folder(tmp_path / "adapter")
    assert error_of(name, model, folder) < TOLERANCE
    assert error_of(name, model, folder, device="reference") < TOLERANCE
    assert error_of(name, model) > 20 * TOLERANCE


@pytest.mark.skipif(not (BUILD / "baton-ggml.so").exists(), reason="baton was built without ggml")
@pytest.mark.parametrize("name", ["llama-patterns", "gpt2", "qwen35"])
def test_ggml_matches_peft(tmp_path, name, monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    model, adapter = adapters.write_case(name, tmp_path / "model")
    assert error_of(name, model, adapter.write_folder(tmp_path / "a"), device="ggml-cpu") < 0.1


@pytest.mark.parametrize(("name", "models"), [("llama", tiny), ("qwen35", hybrid_models)])
def test_either_format_goes_with_either(tmp_path, name, models):
    """Their converters reorder rows or columns, and Qwen3.5's fuses matrices."""
    folder, adapter = adapters.write_case(name, tmp_path / "model")
    forms = [adapter.write_folder(tmp_path / "a"), adapter.write_gguf(tmp_path / "a.gguf", name)]
    for model in (folder, models.write_gguf(tmp_path / "m.gguf", name)):
        assert error_of(name, model, forms[0]) < TOLERANCE
        assert np.array_equal(compute(model, forms[0]), compute(model, forms[1]))


def test_a_rotated_model_takes_an_adapter_of_the_plain_one(tmp_path):
    adapter = adapters.write_case("qwen35", tmp_path / "plain")[1].write_folder(tmp_path / "a")
    folder = low_bit_models.write_rotated(tmp_path / "rotated")
    for model in (folder, converter.convert_tiny(folder, {})):
        assert error_of("qwen35", model, adapter) < TOLERANCE


def test_a_real_model_matches_peft(tmp_path, real_model):
    record = GOLDEN["real"]
    folder = adapters.for_real_model(real_model).write_folder(tmp_path)

    def errors(quant, *given):
        rows = logits.compute(real_model, record["tokens"], "cpu", quant, adapters=given)
        found = np.take_along_axis(logits.log_softmax(rows), np.array(record["best"]), axis=1)
        return np.abs(found - record["logprobs"])

    assert errors("none", folder).max() < 0.05
    assert errors("q8_0", folder).mean() < 0.1
    assert errors("none").mean() > 0.5


# ---- Against merged weights ----


@pytest.mark.parametrize("name", families.RECIPES)
def test_every_family_takes_an_adapter_on_both_formats(tmp_path, name):
    """A family whose converter moves rows must say so; see model/builder/adapters.h."""
    model = families.write_folder(tmp_path / "model", name)
    adapter = Adapter(shapes_of(model, ends=False))
    weights = adapter.merge_into(families.make_weights(name, families.golden(name)["shapes"]))
    merged = families.write_files(tmp_path / "merged", families.config_of(name), weights)
    folder = adapter.write_folder(tmp_path / "adapter")
    expected = compute(merged)
    bound = min(typical_divergence(expected, compute(model)) / 100, 1e-3)
    for base in [model, *([families.converted(name)] if families.has_gguf(name) else [])]:
        assert typical_divergence(expected, compute(base, folder)) < bound


def test_the_parts_of_a_fused_matrix_keep_their_names(tmp_path):
    model, adapter = adapters.write_case("llama", tmp_path / "model")
    plain, changes = tiny.gguf_tensors(tiny.make_config("llama"), 0), {}
    for layer in range(2):
        names = [f"blk.{layer}.attn_{part}.weight" for part in "qkv"]
        changes[f"blk.{layer}.attn_qkv.weight"] = np.concatenate([plain[name] for name in names])
        changes |= dict.fromkeys(names)
    fused = tiny.write_gguf(tmp_path / "m.gguf", tensors=changes)
    assert error_of("llama", fused, adapter.write_folder(tmp_path / "a")) < TOLERANCE
    assert error_of("llama", fused, adapter.write_gguf(tmp_path / "a.gguf")) < TOLERANCE


@pytest.mark.parametrize("kind", ["gptq-4-act-order", "nvfp4-modelopt"])
def test_a_quantised_folder_takes_an_adapter(tmp_path, kind):
    model, floats = quantised.write_pair(tmp_path, kind)
    adapter = Adapter(shapes_of(floats)).write_folder(tmp_path / "a")
    expected = compute(floats, adapter)
    bound = typical_divergence(expected, compute(floats)) / 100
    assert typical_divergence(expected, compute(model, adapter)) < bound


def test_several_adapters_add_up(tmp_path):
    model = tiny.write_folder(tmp_path / "model")
    shapes = shapes_of(model)
    first = Adapter(shapes, seed=1)
    second = Adapter({k: v for k, v in shapes.items() if "mlp" not in k}, seed=2, r=32)
    weights = second.merge_into(first.merge_into(tiny.make_weights(tiny.make_config("llama"))))
    merged = tiny.write_folder(tmp_path / "merged")
    tiny.write_safetensors(merged / "model.safetensors", weights)
    given = first.write_folder(tmp_path / "a", "BF16"), second.write_gguf(tmp_path / "b.gguf")
    assert np.abs(compute(model, *given) - compute(merged)).max() < TOLERANCE


@pytest.mark.parametrize("dtype", ["F16", "BF16", "Q8_0"])
def test_factors_of_other_types_on_a_quantised_model(tmp_path, dtype):
    model = tiny.write_folder(tmp_path / "model")
    adapter = Adapter(shapes_of(model), r=32)
    expected = compute(model, adapter.write_folder(tmp_path / "a"))
    actual = compute(model, adapter.write_gguf(tmp_path / "a.gguf", dtype=dtype), quant="q8_0")
    assert typical_divergence(expected, actual) < 0.01


# ---- What else a folder may hold ----


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return adapters.write_case("llama", tmp_path_factory.mktemp("llama"))


def test_what_changes_nothing_is_accepted(tmp_path, llama):
    model, adapter = llama
    table = tiny.make_weights(tiny.make_config("llama"))["model.embed_tokens.weight"]
    unseen = f"{PREFIX}model.vision_tower.layers.0.q_proj"
    extras = {f"{TABLE}.base_layer.weight": table}
    extras[f"{unseen}.lora_A.weight"] = np.ones((6, 4), np.float32)
    extras[f"{unseen}.lora_B.weight"] = np.zeros((4, 6), np.float32)
    idle = {"use_dora": False, "bias": "none", "modules_to_save": [], "loftq_config": {}}
    idle |= {"init_lora_weights": "gaussian", "lora_dropout": 0.1, "a_later_setting": None}
    folder = adapter.write_folder(tmp_path / "a", tensors=extras, **idle)
    assert error_of("llama", model, folder / "adapter_model.safetensors") < TOLERANCE
    quantised = tiny.write_gguf(tmp_path / "m.gguf", dtype="Q4_0")
    assert np.array_equal(
        compute(quantised, folder), compute(quantised, adapter.write_folder(tmp_path / "b"))
    )


def assert_refused(model, adapter, status, cause):
    with pytest.raises(Refused) as caught:
        compute(model, adapter)
    assert str(adapter) in caught.value.message
    assert cause in caught.value.message
    assert caught.value.status == status


@pytest.mark.parametrize(
    ("changes", "status", "cause"),
    [
        ({"use_dora": True}, UNSUPPORTED, "use_dora is true, and baton does not run DoRA"),
        ({"modules_to_save": ["lm_head"]}, UNSUPPORTED, "modules_to_save"),
        ({"alora_invocation_tokens": [0]}, UNSUPPORTED, "aLoRA"),
        ({"bias": "all"}, UNSUPPORTED, "trained biases"),
        ({"layer_replication": [[0, 1]]}, UNSUPPORTED, "layer_replication"),
        ({"init_lora_weights": "pissa"}, UNSUPPORTED, "pissa"),
        ({"a_later_setting": 2}, UNSUPPORTED, "a_later_setting"),
        ({"peft_type": "IA3"}, UNSUPPORTED, "peft_type is IA3"),
        ({"r": 7}, DAMAGED, "rank 7, but its tensors have 6"),
        ({"lora_alpha": "9"}, DAMAGED, "lora_alpha"),
        ({"alpha_pattern": {"(": 1}}, DAMAGED, "malformed"),
        ({"alpha_pattern": {"(.*.*)*(.*.*)*[0-9]": 1}}, DAMAGED, "too costly"),
        ({"rank_pattern": [1]}, DAMAGED, "rank_pattern is not an object"),
    ],
)
def test_settings_that_are_refused(tmp_path, llama, changes, status, cause):
    model, adapter = llama
    assert_refused(model, adapter.write_folder(tmp_path, **changes), status, cause)


def ones(*shape):
    return np.ones(shape, np.float32)


def pair(module, rows=64, columns=64):
    return {f"{module}.lora_A.weight": ones(6, columns), f"{module}.lora_B.weight": ones(rows, 6)}


@pytest.mark.parametrize(
    ("tensors", "status", "cause"),
    [
        ({f"{QUERY}.lora_B.weight": None}, DAMAGED, f"but not {QUERY}.lora_B.weight"),
        ({f"{QUERY}.lora_A.weight": None}, DAMAGED, f"but not {QUERY}.lora_A.weight"),
        ({f"{QUERY}.lora_B.weight": ones(64, 5)}, DAMAGED, "differ in their rank"),
        ({f"{QUERY}.lora_B.weight": ones(64, 6) * np.nan}, DAMAGED, "nan"),
        ({f"{QUERY}.lora_B.weight": ones(2, 64, 6)}, UNSUPPORTED, "is no matrix"),
        ({f"{QUERY}.lora_magnitude_vector": ones(64)}, UNSUPPORTED, "lora_magnitude_vector"),
        ({f"{TABLE}.base_layer.weight": ones(320, 64)}, UNSUPPORTED, "replaces the model's"),
        ({f"{TABLE}.base_layer.weight": ones(321, 64)}, UNSUPPORTED, "replaces the model's"),
        ({f"{PREFIX}model.norm.weight": ones(64)}, UNSUPPORTED, "replaces the model's model.norm"),
        (pair(QUERY, columns=32), DAMAGED, "for another model: its model.layers.0.self_attn.q_p"),
        (pair(QUERY.replace(".0.", ".2.")), UNSUPPORTED, "adapts model.layers.2.self_attn.q_proj"),
        (pair(QUERY.replace("model.l", "l")), UNSUPPORTED, "layers.0.self_attn.q_proj"),
    ],
)
def test_tensors_that_are_refused(tmp_path, llama, tensors, status, cause):
    model, adapter = llama
    assert_refused(model, adapter.write_folder(tmp_path, tensors=tensors), status, cause)


@pytest.mark.parametrize(
    ("metadata", "status", "cause"),
    [
        ({"adapter.alora.invocation_tokens": [1]}, UNSUPPORTED, "aLoRA"),
        ({"adapter.type": "control_vector"}, UNSUPPORTED, "adapter.type"),
        ({"general.type": "model"}, DAMAGED, "is no adapter"),
        ({"adapter.lora.alpha": float("nan")}, DAMAGED, "adapter.lora.alpha"),
    ],
)
def test_gguf_files_that_are_refused(tmp_path, llama, metadata, status, cause):
    model, adapter = llama
    assert_refused(model, adapter.write_gguf(tmp_path / "a.gguf", metadata=metadata), status, cause)


def test_other_things_that_are_refused(tmp_path, llama):
    model, adapter = llama
    other = tiny.write_folder(tmp_path / "qwen", "qwen2")
    assert_refused(other, adapter.write_gguf(tmp_path / "a.gguf"), DAMAGED, "for another model")
    assert_refused(model, model, DAMAGED, "has no adapter_config.json")
    assert_refused(model, Adapter({}).write_folder(tmp_path / "a"), DAMAGED, "adapts nothing")
    (tmp_path / "a/adapter_model.safetensors").rename(tmp_path / "a/adapter_model.bin")
    assert_refused(model, tmp_path / "a", DAMAGED, "adapter_model.bin")

    mixture = families.write_folder(tmp_path / "mixture", "qwen3-moe")
    expert = "model.layers.0.mlp.experts.1.up_proj"
    folder = Adapter({expert: adapters.header_of(mixture)[f"{expert}.weight"]})
    folder = folder.write_folder(tmp_path / "b")
    for base in (mixture, families.converted("qwen3-moe")):
        assert_refused(base, folder, UNSUPPORTED, f"adapts {expert}")

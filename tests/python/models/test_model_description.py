"""What a model says of itself: name, sizes, types, templates, end tokens and sampling defaults."""

import json

import pytest

from support.models import tiny_models as tiny
from support.models.logits import describe
from support.models.tiny_models import write_folder, write_gguf, write_json

NEUTRAL = {
    "temperature": pytest.approx(0.6),
    "top_k": 0,
    "top_p": 1,
    "min_p": 0,
    "repeat_penalty": 1,
    "repeat_last_n": 64,
}


def update_json(path, **changes):
    write_json(path, json.loads(path.read_text()) | changes)


@pytest.mark.parametrize("write", [write_folder, write_gguf])
@pytest.mark.parametrize(
    ("variant", "family", "tied", "windows"),
    [
        ("llama3", "llama", False, [0, 0]),
        ("mistral", "llama", False, [40, 40]),
        ("qwen2", "qwen2", False, [0, 0]),
        ("qwen2-window", "qwen2", False, [0, 40]),
        ("qwen3", "qwen3", True, [0, 0]),
    ],
)
def test_both_formats_describe_one_model(tmp_path, write, variant, family, tied, windows):
    weights = tiny.make_weights(tiny.make_config(variant))
    expected = {
        "name": "tiny",
        "family": family,
        "tied": tied,
        "windows": windows,
        "parameters": sum(values.size for values in weights.values()),
        "trained_context": 4096,
        "logits": 320,
        "vocabulary_size": len(tiny.TOKENS),
        "chat_template": tiny.TEMPLATE,
        "tool_template": None,
        "sampling": NEUTRAL,
        "log": "",
    }
    found = describe(write(tmp_path / "tiny", variant))
    assert {key: found[key] for key in expected} == expected
    assert tiny.IM_END in found["end_tokens"]


def test_tokens_beyond_the_embedding_are_not_usable(tmp_path):
    assert describe(write_folder(tmp_path, vocab_size=272))["vocabulary_size"] == 272


def test_yarn_lengthens_the_context(tmp_path):
    model = write_folder(tmp_path, "qwen3-yarn", max_position_embeddings=64)
    assert describe(model)["trained_context"] == 256


def test_an_absent_key_takes_the_class_default_and_null_does_not(tmp_path):
    model = write_folder(tmp_path, model_type="mistral", max_position_embeddings=8192)
    assert describe(model)["windows"] == [4096, 4096]
    update_json(model / "config.json", sliding_window=None)
    assert describe(model)["windows"] == [0, 0]


@pytest.mark.parametrize(("change", "tied"), [(0, True), (1, False)])
def test_a_tied_checkpoint_that_saves_its_head(tmp_path, change, tied):
    weights = tiny.make_weights(tiny.make_config("qwen3"))
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"].copy()
    weights["lm_head.weight"][-1, -1] += change
    weights["model.layers.0.self_attn.rotary_emb.inv_freq"] = weights["model.norm.weight"]
    tiny.write_safetensors(write_folder(tmp_path, "qwen3") / "model.safetensors", weights)
    assert describe(tmp_path)["tied"] == tied


@pytest.mark.parametrize(
    ("quant", "body", "head"),
    [
        ("auto", "Q8_0", "Q8_0"),
        ("q8_0", "Q8_0", "Q8_0"),
        ("q4_0", "Q4_0", "Q8_0"),
        ("none", "BF16", "BF16"),
    ],
)
def test_what_is_quantised_on_load(tmp_path, quant, body, head):
    found = describe(write_folder(tmp_path, dtype="BF16", intermediate_size=100), quant)
    assert (found["weight_type"], found["quantised_on_load"]) == (body, quant != "none")
    types = found["run_types"]
    assert types["model.layers.0.self_attn.q_proj.weight"] == body
    assert types["lm_head.weight"] == head
    assert types["model.layers.0.mlp.down_proj.weight"] == types["model.norm.weight"] == "BF16"


def test_gguf_runs_as_it_is(tmp_path):
    found = describe(write_gguf(tmp_path / "m.gguf", dtype="F16"), "q4_0")
    assert (found["weight_type"], found["quantised_on_load"]) == ("F16", False)


def test_names(tmp_path, monkeypatch):
    snapshot = write_folder(tmp_path / "hub/models--some-one--Tiny-1B/snapshots/0123")
    assert describe(snapshot)["name"] == "some-one/Tiny-1B"
    assert describe(write_gguf(snapshot / "q8.gguf"))["name"] == "some-one/Tiny-1B"
    assert describe(write_gguf(tmp_path / "Tiny-F32.gguf", split=True))["name"] == "Tiny-F32"
    monkeypatch.chdir(write_folder(tmp_path / "here"))
    for path in [".", "../here/", "model.safetensors", tmp_path / "here/model.safetensors"]:
        assert describe(path)["name"] == "here"


def test_split_parts_are_found_beside_links_not_their_targets(tmp_path):
    first = write_gguf(tmp_path / "m.gguf", split=True)
    for index, part in enumerate(list(tmp_path.iterdir())):
        part.symlink_to(part.rename(tmp_path / f"blob{index}"))
    assert describe(first)["name"] == "m"


def test_end_tokens_are_the_union_of_all_files(tmp_path):
    write_folder(tmp_path, eos_token_id=2)
    write_json(tmp_path / "generation_config.json", {"eos_token_id": [7, 9999, -1, 8.0]})
    found = describe(tmp_path)
    assert {2, 7, 8, tiny.IM_END} <= set(found["end_tokens"])
    assert 0 not in found["end_tokens"]


def test_sampling_defaults(tmp_path):
    shared = {"top_k": 20, "top_p": 0.75, "min_p": 0.125}
    expected = NEUTRAL | shared | {"temperature": 0.5, "repeat_penalty": 1.25, "repeat_last_n": -1}
    values = shared | {"temperature": 0.5, "repetition_penalty": 1.25}
    write_json(write_folder(tmp_path) / "generation_config.json", values)
    assert describe(tmp_path)["sampling"] == expected
    values = shared | {"temp": 0.5, "penalty_repeat": 1.25, "penalty_last_n": 8}
    metadata = {f"general.sampling.{key}": value for key, value in values.items()}
    model = write_gguf(tmp_path / "m.gguf", metadata=metadata)
    assert describe(model)["sampling"] == expected | {"repeat_last_n": 8}


def templates(model, *replacement):
    found = describe(model, "auto", *replacement)
    return found["chat_template"], found["tool_template"]


def test_where_a_folder_keeps_its_templates(tmp_path):
    config = write_folder(tmp_path) / "tokenizer_config.json"
    update_json(config, chat_template=None)
    assert templates(tmp_path) == (None, None)
    write_json(tmp_path / "chat_template.json", {"chat_template": "processor"})
    assert templates(tmp_path) == ("processor", None)
    named = [{"name": name, "template": name} for name in ["rag", "tool_use", "default"]]
    update_json(config, chat_template=named)
    assert templates(tmp_path) == ("default", "tool_use")
    (tmp_path / "chat_template.jinja").write_text("file")
    assert templates(tmp_path) == ("file", None)
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates/tool_use.jinja").write_text("tools")
    assert templates(tmp_path) == ("file", "tools")


def test_the_templates_in_use_decide_the_markers(tmp_path):
    model = write_gguf(
        tmp_path / "m.gguf", metadata={"tokenizer.chat_template.tool_use": "<think>"}
    )
    assert templates(model) == (tiny.TEMPLATE, "<think>")
    assert describe(model)["markers"] == [tiny.TOKENS.index("<think>")]
    assert templates(model, "</think>") == ("</think>", None)
    assert describe(model, "auto", "</think>")["markers"] == [tiny.TOKENS.index("</think>")]

"""The embedders and rerankers other than BERT, in each form that they are published in. Their
usual folders are among those of test_embeddings.py."""

import json
import shutil

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support.command import baton
from support.models import converter, tiny_models
from support.models import encoder_layouts as layouts
from support.models import real_encoders as real
from support.models import tiny_encoders as tiny
from support.models.encoder_replies import GOLDEN, RERANK, assert_golden, embed, scores_of
from support.models.tiny_models import write_json
from support.serving import Server
from support.skips import download

SHORT = slice(5)


def converted(folder, **options):
    merges = "merges" in json.loads((folder / "tokenizer.json").read_text())["model"]
    return converter.convert_tiny(folder, options, "qwen2" if merges else "bert-bge")


def with_dense_layers(folder):
    return converted(folder, sentence_transformers_dense_modules=True)


def refusal(model, *flags):
    done = baton("inspect", model, *flags)
    assert done.returncode != 0
    return done.stderr


def change_config(folder, changes):
    path = folder / "config.json"
    write_json(path, json.loads(path.read_text()) | changes)


# ---- Against sentence-transformers ----


@pytest.mark.parametrize(
    "variant", ["nomic-bert", "modernbert", "modernbert-rank", "distilbert-rank", "qwen3-rank"]
)
def test_the_converters_files(tmp_path, variant):
    """It knows Qwen3's reranker by its name, and goes by no module of sentence-transformers."""
    folder = tiny.write_folder(tmp_path / "qwen3-reranker", variant)
    if variant == "qwen3-rank":
        strip_question(folder)
    with Server(converted(folder)) as server:
        assert_golden(server, variant, SHORT)


@pytest.mark.parametrize("name", real.SAMPLED_EMBEDDERS)
def test_real_models(name):
    with Server(download(name)) as server:
        actual = embed(server, real.SAMPLED_TEXTS, normalize=name == real.MPNET)
    assert np.abs(actual[:, : real.SAMPLED_DIMENSIONS] - GOLDEN[name]).max() < 2e-4


def test_nomics_own_settings_suffice(tmp_path):
    folder = tiny.write_folder(tmp_path / "model", "nomic-bert")
    write_json(folder / "config.json", layouts.NOMIC_PUBLISHED)
    with Server(folder) as server:
        assert_golden(server, "nomic-bert", SHORT)
        assert server.get("/info").json["max_input_length"] == 2048


def test_modernbert_as_transformers_5_saves_it(tmp_path):
    folder = tiny.write_folder(tmp_path / "model", "modernbert")
    config = json.loads((folder / "config.json").read_text())
    bases = {"full_attention": "global_rope_theta", "sliding_attention": "local_rope_theta"}
    config["rope_parameters"] = {
        kind: {"rope_type": "default", "rope_theta": config.pop(key)} for kind, key in bases.items()
    }
    config["layer_types"] = [*bases, "full_attention"]
    del config["global_attn_every_n_layers"]
    write_json(folder / "config.json", config)
    with Server(folder, "--stages", 2) as server:
        assert_golden(server, "modernbert", SHORT)


# ---- EmbeddingGemma ----


def test_embeddinggemma_in_gguf_has_its_dense_layers_and_prompts(tmp_path):
    folder = tiny.write_folder(tmp_path / "model", "embeddinggemma")
    with Server(with_dense_layers(folder), "--stages", 2) as server:
        assert_golden(server, "embeddinggemma", SHORT)
        prompted = embed(server, ["task: search result | query: a", "title: none | text: a"])
        for kind, expected in zip(["query", "search_document"], prompted, strict=True):
            assert np.array_equal(embed(server, "a", input_type=kind)[0], expected)
        assert "dense-modules" not in server.log
    with Server(converted(folder)) as server:
        assert "--sentence-transformers-dense-modules" in server.log


def test_embeddinggemma_as_ollama_names_it(tmp_path):
    reader = gguf.GGUFReader(with_dense_layers(tiny.write_folder(tmp_path / "m", "embeddinggemma")))
    metadata = {
        key.replace("gemma-embedding", "gemma3"): field.contents()
        for key, field in reader.fields.items()
        if key.startswith(("gemma-embedding.", "tokenizer.")) and "_feat_" not in key
    }
    metadata |= {"general.architecture": "gemma3", "gemma3.attention.causal": False}
    names = {"dense_2": "dense.0", "dense_3": "dense.1", "output_norm": "norm"}
    stems = {tensor.name.removesuffix(".weight"): tensor.data for tensor in reader.tensors}
    tensors = {f"{names.get(stem, stem)}.weight": values for stem, values in stems.items()}
    with Server(
        tiny_models.write_gguf_file(tmp_path / "m.gguf", metadata, tensors, "F32")
    ) as server:
        assert_golden(server, "embeddinggemma", SHORT)


# ---- Qwen3-Reranker ----


def strip_question(folder):
    """As it was first published, when nothing in its files told it from a model that chats."""
    shutil.rmtree(folder / "1_LogitScore")
    for name in ["modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"]:
        (folder / name).unlink()
    (folder / "chat_template.jinja").write_text(tiny_models.TEMPLATE)
    return folder


def make_classifier(folder, labels):
    """One label has the difference of the two answers' rows."""
    weights = load_file(strip_question(folder) / "model.safetensors")
    words = tiny.merging_tokenizer(False)
    rows = {
        name: weights["model.embed_tokens.weight"][words.token_to_id(name)]
        for name in "yes no".split()
    }
    rows["LABEL_0"] = rows["yes"] - rows["no"]
    weights["score.weight"] = np.stack([rows.get(label, rows["no"]) for label in labels])
    save_file(weights, folder / "model.safetensors")
    classes = {"architectures": ["Qwen3ForSequenceClassification"]}
    change_config(folder, classes | {"id2label": dict(enumerate(labels))})
    return folder


@pytest.mark.parametrize(
    ("name", "flags"), [("Qwen3-Reranker-0.6B", []), ("m", ["--pooling", "rank"])]
)
def test_the_causal_folder_reranks(tmp_path, name, flags):
    folder = strip_question(tiny.write_folder(tmp_path / name, "qwen3-rank"))
    with Server(folder, *flags) as server:
        assert_golden(server, "qwen3-rank", SHORT)


@pytest.mark.parametrize("labels", [["LABEL_0"], ["no", "yes"]])
def test_conversions_to_a_classifier(tmp_path, labels):
    with Server(make_classifier(tiny.write_folder(tmp_path / "m", "qwen3-rank"), labels)) as server:
        assert_golden(server, "qwen3-rank", SHORT)


def test_the_question_is_tokenised_whole_and_cut_inside(tmp_path):
    """The query's mark and the line end after it are one token."""
    query = f"{tiny.QUERY}?"
    with Server(tiny.write_folder(tmp_path / "m", "qwen3-rank")) as server:
        actual = scores_of(server, query, tiny.TEXTS[:4], instruction=tiny.INSTRUCTION)
        assert np.abs(actual - GOLDEN["qwen3-rank-instructed"]).max() < 2e-3
        short = server.ask(RERANK, query=query, documents=[tiny.prose(5)])
        limit = short["usage"]["total_tokens"] + 20
        cut = scores_of(server, query, [tiny.prose(300)], truncate_prompt_tokens=limit)
        assert cut == scores_of(server, query, [tiny.prose(25)])
        reply = server.post(RERANK, {"query": "a", "documents": ["b"], "truncate_prompt_tokens": 9})
        assert reply.status == 400 and "are special" in reply.json["error"]["message"]


def test_only_a_decoder_takes_an_instruction(tmp_path):
    with Server(tiny.write_folder(tmp_path / "m", "bert-rank")) as server:
        reply = server.post(RERANK, {"query": "a", "documents": ["b"], "instruction": "c"})
        assert reply.status == 400 and reply.json["error"]["param"] == "instruction"


def test_decoders_that_cannot_rerank(tmp_path):
    folder = tiny.write_folder(tmp_path / "m", "qwen3-rank")
    write_json(folder / "1_LogitScore/config.json", {"true_token_id": 384})
    assert "outside the vocabulary" in refusal(folder)
    (folder / "chat_template.jinja").write_text("{{ 'document' }}")
    assert "no template for a query and a document" in refusal(folder)
    llama = tiny_models.write_folder(tmp_path / "llama")
    assert "only in Qwen's families" in refusal(llama, "--pooling", "rank")
    assert "classifies into 2 labels" in refusal(make_classifier(folder, ["bad", "good"]))


# ---- Settings that change the maths ----


@pytest.mark.parametrize(
    ("variant", "changes"),
    [
        ("nomic-bert", {"prenorm": True}),
        ("nomic-bert", {"moe_every_n_layers": 2}),
        ("nomic-bert", {"rotary_emb_fraction": 0.5}),
        ("nomic-bert", {"activation_function": "gelu"}),
        ("modernbert", {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}),
        ("modernbert", {"layer_types": ["full_attention"]}),
        ("modernbert", {"local_attention": 1}),
        ("modernbert-rank", {"classifier_pooling": "max"}),
    ],
)
def test_refusals_name_the_setting(tmp_path, variant, changes):
    assert next(iter(changes)) in refusal(tiny.write_folder(tmp_path / "m", variant, **changes))

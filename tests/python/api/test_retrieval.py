"""The dialects of embedding and reranking: their shapes, their cutting and the models' prompts."""

import base64
import json
import random

import numpy as np
import pytest

from support.models import real_encoders as real
from support.models import tiny_encoders as tiny
from support.models.tiny_models import write_json
from support.paths import GOLDEN_FOLDER
from support.serving import Server
from support.skips import download

GOLDEN = json.loads((GOLDEN_FOLDER / "retrieval.json").read_text())
CONTEXT = 40
LONG = tiny.prose(60)
PROMPTS = {"query": "the boat, ", "document": "", "passage": "at dawn, ", "Clustering": "nets. "}

# By name: the route, the field of the inputs, where the vectors are, and whether it cuts unasked.
EMBEDDING = {
    "openai": ("/v1/embeddings", "input", lambda r: [x["embedding"] for x in r["data"]], False),
    "llama": ("/embedding", "content", lambda r: [x["embedding"][0] for x in r], False),
    "llama-plural": ("/embeddings", "content", lambda r: [x["embedding"][0] for x in r], False),
    "ollama": ("/api/embed", "input", lambda r: r["embeddings"], True),
    "cohere-1": ("/v1/embed", "texts", lambda r: r["embeddings"], True),
    "cohere-2": ("/v2/embed", "texts", lambda r: r["embeddings"]["float"], True),
    "tei": ("/embed", "inputs", lambda r: r, True),
}
RANKING = {
    "cohere-1": ("/v1/rerank", "documents", True),
    "cohere-2": ("/v2/rerank", "documents", True),
    "bare": ("/rerank", "documents", True),
    "tei": ("/rerank", "texts", True),
    "llama": ("/reranking", "documents", False),
}


def embed(server, dialect, texts, **options):
    path, key, find, _ = EMBEDDING[dialect]
    return find(server.ask(path, **{key: texts}, **options))


def scores(server, query, documents, dialect="cohere-2", **options):
    path, key, _ = RANKING[dialect]
    reply = server.ask(path, query=query, **{key: documents}, **options)
    items, score = (reply, "score") if key == "texts" else (reply["results"], "relevance_score")
    assert [x[score] for x in items] == sorted((x[score] for x in items), reverse=True)
    return [item[score] for item in sorted(items, key=lambda item: item["index"])]


def refusal(server, path, **body):
    reply = server.post(path, body)
    assert reply.status == 400, reply.data
    error = reply.json["error"]
    return error if isinstance(error, str) else error["message"]


def words(text, part):
    return " ".join(text.split()[part])


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("retrieval")
    made = [tiny.write_folder(root / name, name) for name in ["bert", "bert-rank"]]
    write_json(made[0] / "config_sentence_transformers.json", {"prompts": PROMPTS})
    return made


@pytest.fixture(scope="module")
def server(folders):
    with Server(*folders, "--max-model-len", CONTEXT) as running:
        yield running


# ---- Cutting ----


@pytest.mark.parametrize("dialect", EMBEDDING)
def test_each_protocol_cuts_or_refuses_as_its_own_server_does(server, dialect):
    path, key, find, cuts = EMBEDDING[dialect]
    body = {key: ["kelp", LONG]}
    expected = embed(server, "openai", ["kelp", words(LONG, slice(CONTEXT - 2))])
    if not cuts:
        assert "--auto-truncate" in refusal(server, path, **body)
    reply = server.post(path, body if cuts else body | {"truncate": True})
    assert find(reply.json) == expected
    assert reply.headers["X-Truncated-Inputs"] == "1"
    if isinstance(reply.json, dict):
        assert reply.json["truncated"] == [{"index": 1, "kept_tokens": 40, "truncated_tokens": 22}]
    elif dialect != "tei":
        assert [item.get("truncated_tokens") for item in reply.json] == [None, 22]
    for off in [{"truncate": False}, {"truncate": "NONE"}, {"truncation": False}]:
        message = refusal(server, path, **body, **off)
        assert "has 62" in message and "--auto-truncate" not in message
    whole = server.post(path, {key: ["kelp"]})
    assert b"truncated" not in whole.data and "X-Truncated-Inputs" not in whole.headers


@pytest.mark.parametrize("dialect", RANKING)
def test_each_protocol_cuts_or_refuses_documents(server, dialect):
    path, key, cuts = RANKING[dialect]
    body = {"query": "kelp", key: ["sea", LONG]}
    if not cuts:
        assert "--auto-truncate" in refusal(server, path, **body)
    asked = {} if cuts else {"truncate": True}
    expected = scores(server, "kelp", ["sea", words(LONG, slice(CONTEXT - 4))])
    assert scores(server, "kelp", body[key], dialect, **asked) == expected
    reply = server.post(path, body | asked)
    assert reply.headers["X-Truncated-Inputs"] == "1" and b'"truncated_tokens":24' in reply.data
    assert "has 64 with the query" in refusal(server, path, **body, truncate=False)


def test_the_flags_set_the_routes_of_openai_and_llama_server(server, folders):
    flags = ["--max-model-len", CONTEXT, "--auto-truncate", "--embd-normalize", -1]
    raw = embed(server, "tei", [LONG], normalize=False)
    with Server(*folders, *flags) as flagged:
        assert embed(flagged, "openai", [LONG]) == embed(flagged, "llama", [LONG]) == raw
        assert embed(flagged, "openai", [LONG], normalize=True) == embed(server, "tei", [LONG])
        assert embed(flagged, "ollama", [LONG]) == embed(server, "tei", [LONG]) != raw
        assert scores(flagged, "kelp", [LONG], "llama") == scores(server, "kelp", [LONG])
        assert refusal(flagged, "/v1/embeddings", input=LONG, truncate=False)
        flagged.wait_for_log(r"ms, 1 cut")


def test_cuts_are_those_of_the_tokenizers_library(server):
    rng = random.Random(15)
    tokenizer = tiny.make_tokenizer("bert")
    lefts = [{"truncate": "START"}, {"truncation_direction": "Left"}, {"truncation_side": "left"}]
    for seed in range(40):
        side, limit = rng.choice(["left", "right"]), rng.randint(5, CONTEXT)
        options = {"truncate_prompt_tokens": limit} | (rng.choice(lefts) if side == "left" else {})
        query, text = (
            tiny.prose(rng.randint(1, 50), seed),
            tiny.prose(rng.randint(1, 50), ~seed % 99),
        )
        tokenizer.no_truncation()
        whole = tokenizer.encode(text).ids
        tokenizer.enable_truncation(limit, direction=side)
        expected = embed(server, "openai", [tokenizer.encode(text).ids])
        assert embed(server, rng.choice(list(EMBEDDING)), [text], **options) == expected
        assert embed(server, "openai", [whole], **options) == expected
        kept = " ".join(tokenizer.encode(query, text).tokens[1:-1]).split("</s>")
        actual = scores(server, query, [text], rng.choice(list(RANKING)), **options)
        assert actual == scores(server, kept[0], [kept[1]])


def test_limits_of_one_protocol(server):
    short = words(LONG, slice(6))
    assert scores(server, "kelp", [LONG], max_tokens_per_doc=6) == scores(server, "kelp", [short])
    assert scores(server, LONG, ["sea"], max_tokens_per_query=6) == scores(server, short, ["sea"])
    expected = embed(server, "openai", [short])
    assert embed(server, "ollama", [LONG], options={"num_ctx": 8}) == expected
    assert embed(server, "cohere-2", [LONG], max_tokens=8) == expected
    assert embed(server, "cohere-2", [short], max_tokens=8, truncate="NONE") == expected
    assert "has 8" in refusal(server, "/v2/embed", texts=[short], max_tokens=7, truncate="NONE")
    older = server.ask("/api/embeddings", prompt=LONG)
    assert [older["embedding"]] == embed(server, "ollama", [LONG]) and older["truncated"]


def test_cut_inputs_match_transformers_on_real_models():
    with Server(download(real.MINILM), download(real.RERANKER)) as server:
        for side in ["right", "left"]:
            (vector,) = embed(server, "tei", real.LONG, truncation_direction=side)
            assert vector[:16] == pytest.approx(GOLDEN[f"vector-{side}"], abs=2e-4)
            options = {"truncation_direction": side, "raw_scores": True}
            actual = [scores(server, q, [text], "tei", **options)[0] for q, text in real.LONG_PAIRS]
            assert actual == pytest.approx(GOLDEN[f"scores-{side}"], abs=1e-3)
        # This model's files ask for no sigmoid, and TEI applies one all the same.
        (raw,), (squashed,) = (scores(server, "a", ["b"], name) for name in ["cohere-2", "tei"])
        assert squashed == pytest.approx(1 / (1 + np.exp(-raw)), rel=1e-5)


# ---- Shapes ----


def test_nothing_to_do_gives_an_empty_result(server, tiny_server):
    for dialect in EMBEDDING.keys() - {"openai"}:
        assert embed(server, dialect, []) == []
    for dialect in RANKING:
        assert scores(server, "kelp", [], dialect) == []
    assert "cannot rerank" in refusal(tiny_server, "/v2/rerank", query="a", documents=[])


def test_ways_to_give_a_text(server):
    parts = [{"type": "text", "text": "cold "}, {"type": "text", "text": "water"}]
    shapes = [{"text": "cold water"}, {"prompt_string": "cold water"}, {"content": parts}]
    (expected,) = embed(server, "openai", "cold water")
    ids = tiny.make_tokenizer("bert").encode("cold water").ids
    assert embed(server, "openai", [*shapes, [*ids[:2], "water", ids[3]]]) == [expected] * 4
    assert embed(server, "llama", shapes[1]) == embed(server, "tei", "cold water") == [expected]
    reply = server.ask("/v2/embed", inputs=[{"content": parts}])
    assert reply["embeddings"] == {"float": [expected]}
    bare = embed(server, "openai", "cold water", add_special_tokens=False)
    assert bare == embed(server, "openai", ids[1:-1]) != [expected]
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    assert "input.content[0]" in refusal(server, "/v1/embeddings", input={"content": [picture]})
    assert "only text" in refusal(server, "/v1/embed", images=["data:image/png;base64,AAAA"])
    assert "only text" in refusal(server, "/rerank", query="a", documents=[{"image": "AAAA"}])


def test_types_of_vectors(server):
    names = ["float", "base64", "int8", "uint8", "binary", "ubinary"]
    options = {"embedding_types": [*names, "float"], "output_dimension": 20}
    reply = server.ask("/v1/embed", texts=["kelp"], **options)
    assert (reply["response_type"], reply["texts"]) == ("embeddings_by_type", ["kelp"])
    given = {name: vectors[0] for name, vectors in reply["embeddings"].items()}
    floats = np.float32(given["float"])
    assert list(given) == names and floats.shape == (20,)
    assert base64.b64decode(given["base64"]) == floats.tobytes()
    levels, bits = np.rint(floats * 127), np.packbits(floats > 0).astype(int)
    expected = {"int8": levels, "uint8": levels + 128, "ubinary": bits, "binary": bits - 128}
    for name, values in expected.items():
        assert given[name] == values.tolist()
        voyage = {"output_dtype": name, "encoding_format": "base64", "output_dimension": 20}
        (text,) = embed(server, "openai", "kelp", **voyage)
        assert base64.b64decode(text) == values.astype(int).astype(np.uint8).tobytes()


def test_norms(server):
    raw = np.array(embed(server, "llama", "kelp", embd_normalize=-1)[0])
    lengths = {p: np.linalg.norm(raw, p) for p in [1, 2, 3, 64]} | {0: abs(raw).max() / 32760}
    for norm, length in lengths.items():
        for dialect in ["llama", "openai"]:
            assert np.allclose(embed(server, dialect, "kelp", embd_normalize=norm), raw / length)


def test_documents_as_objects(server):
    documents = [{"id": 7, "body": "cold water", "title": "kelp"}, {"title": ["a"]}, "sea"]
    texts = ["kelp\ncold water", '["a"]', "sea"]
    body = {"query": "nets", "documents": documents, "rank_fields": ["title", "body"]}
    assert scores(server, **body) == scores(server, "nets", texts)
    results = server.ask("/v1/rerank", **body, return_documents=True)["results"]
    returned = {item["index"]: item["document"] for item in results}
    assert returned == {0: documents[0], 1: documents[1], 2: {"text": "sea"}}
    assert "documents[1]" in refusal(server, "/v1/rerank", **body | {"rank_fields": ["body"]})
    assert "twice" in refusal(server, "/v1/rerank", **body | {"rank_fields": ["id", "id"]})
    single = server.ask("/rerank", query="nets", documents="sea", return_documents=True, top_n=0)
    assert [item["document"] for item in single["results"]] == [{"text": "sea"}]


def test_the_rankings_of_tei_and_voyage(server):
    texts = ["sea", "cold water", "a boat"]
    expected = scores(server, "kelp", texts)
    best = np.argsort(expected)[::-1][:2].tolist()
    assert server.ask("/rerank", query="kelp", texts=texts, return_text=True, top_n=2) == [
        {"index": i, "score": expected[i], "text": texts[i]} for i in best
    ]
    reply = server.ask("/v1/rerank", query="kelp", documents=texts, top_k=2, return_documents=True)
    assert reply["data"] == [
        {"index": i, "relevance_score": expected[i], "document": texts[i]} for i in best
    ]
    error = server.post("/rerank", {"texts": texts}).json
    assert "query" in error["error"] and error["error_type"] == "Validation"


def test_info(server, tiny_server):
    info = server.get("/info").json
    assert (list(info["model_type"]), info["max_input_length"]) == (["embedding"], CONTEXT)
    assert list(server.get("/info?model=bert-rank").json["model_type"]) == ["reranker"]
    assert tiny_server.get("/info").status == 404


# ---- Prompts ----


@pytest.mark.parametrize(
    ("options", "prompt"),
    [
        ({"input_type": "search_query"}, "query"),
        ({"input_type": "search_document"}, "passage"),
        ({"input_type": "document"}, "passage"),
        ({"input_type": "clustering"}, "Clustering"),
        ({"input_type": "classification"}, "document"),
        ({"task": "retrieval.query"}, "query"),
        ({"prompt_name": "document"}, "document"),
        ({"prompt_name": "Clustering", "input_type": "query"}, "Clustering"),
    ],
)
def test_the_models_own_prompts(server, options, prompt):
    expected = embed(server, "openai", [PROMPTS[prompt] + "kelp"])
    for dialect in EMBEDDING:
        assert embed(server, dialect, ["kelp"], **options) == expected


def test_prompts_that_cannot_be_given(server, tmp_path):
    assert "'passage', 'Clustering'" in refusal(server, "/embed", inputs="a", prompt_name="sts")
    folder = tiny.write_folder(tmp_path / "model", "bert")
    write_json(folder / "config_sentence_transformers.json", {"prompts": PROMPTS})
    pooling = {"pooling_mode": "mean", "include_prompt": False}
    write_json(folder / "1_Pooling" / "config.json", pooling)
    with Server(folder) as other:
        assert embed(other, "tei", "kelp") == embed(server, "tei", "kelp")
        assert "include_prompt" in refusal(other, "/embed", inputs="a", prompt_name="query")


# ---- No pooling ----


@pytest.mark.parametrize(("variant", "tolerance"), [("bert-dense", 2e-4), ("qwen3", 1e-2)])
def test_a_vector_for_each_token(tmp_path, variant, tolerance):
    folder = tiny.write_folder(tmp_path / "model", variant)
    (folder / "config_sentence_transformers.json").unlink(missing_ok=True)
    texts = [tiny.prose(count) for count in [90, 1, 30, 2, 70, 45] * 3]
    with Server(folder, "--pooling", "none") as server:
        alone = [server.ask("/embed_all", inputs=text)[0] for text in texts[:6]]
        assert np.abs(np.array(alone[0])[:, :2] - GOLDEN[variant]).max() < tolerance
        for path, key, *_ in (EMBEDDING[name] for name in ["openai", "ollama", "cohere-2", "tei"]):
            assert "--pooling none" in refusal(server, path, **{key: ["kelp"]})
    longest = max(map(len, alone))
    with Server(folder, "--pooling", "none", "--stages", 2, "-c", 2 * longest) as server:
        items = server.ask("/embeddings", input=texts)
        assert [item["embedding"] for item in items] == alone * 3


def test_pooled_vectors_are_not_passed_off_as_those_of_tokens(server):
    assert "--pooling none" in refusal(server, "/embed_all", inputs="kelp")

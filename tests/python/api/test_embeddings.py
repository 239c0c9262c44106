"""Embeddings and reranking through the server, against sentence-transformers."""

import base64
import random
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import ollama
import pytest
from safetensors.numpy import load_file, save_file

from support.models import converter, tiny_models
from support.models import real_encoders as real
from support.models import tiny_encoders as tiny
from support.models.encoder_replies import EMBED, GOLDEN, RERANK, assert_golden, embed, scores_of
from support.serving import CHAT, COMPLETE, Server, read_reply, user, wait_for
from support.skips import download


def refusal(server, path, **body):
    reply = server.post(path, body)
    assert reply.status == 400, reply.data
    return reply.json["error"]


def start_error(model, *flags):
    server = Server(model, *flags, wait=False)
    assert server.process.wait(60) != 0
    return server.log


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tiny.write_folder(tmp_path_factory.mktemp("served") / "bert", "bert")
    with Server(folder) as server:
        yield server


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    folder = tiny.write_folder(tmp_path_factory.mktemp("served") / "rank", "bert-rank")
    with Server(folder) as server:
        yield server


# ---- The right vectors ----


@pytest.mark.parametrize("variant", tiny.EMBEDDERS | tiny.RERANKERS)
def test_tiny_models_match_sentence_transformers(tmp_path, variant):
    folder = tiny.write_folder(tmp_path / "model", variant)
    with Server(folder) as server:
        assert_golden(server, variant)
        assert "quantised" not in server.log
    with Server(folder, "--device", "reference") as server:
        assert_golden(server, variant, slice(4))


@pytest.mark.parametrize("variant", ["bert", "xlm-roberta", "xlm-roberta-rank"])
def test_gguf(tmp_path, variant):
    with Server(tiny.write_gguf(tiny.write_folder(tmp_path / "model", variant), variant)) as server:
        assert_golden(server, variant)


def test_ollamas_files_say_whether_vectors_have_unit_length(tmp_path):
    keys = {"qwen3.pooling_type": 3, "qwen3.normalize_embeddings": False}
    with Server(tiny_models.write_gguf(tmp_path / "m.gguf", "qwen3", metadata=keys)) as server:
        assert np.array_equal(embed(server, "kelp"), embed(server, "kelp", normalize=False))


def test_a_decoder_in_gguf(tmp_path):
    keys = {"qwen3.pooling_type": 3, "tokenizer.ggml.add_eos_token": True}
    keys["tokenizer.ggml.eos_token_id"] = tiny_models.END_OF_TEXT
    with Server(tiny_models.write_gguf(tmp_path / "m.gguf", "qwen3", metadata=keys)) as server:
        assert_golden(server, "qwen3")


@pytest.mark.parametrize(
    ("variant", "filed", "pooling"),
    [("bert", "cls", "mean"), ("xlm-roberta", "mean", "cls"), ("qwen3", "mean", "last")],
)
def test_the_pooling_flag_wins_over_the_files(tmp_path, variant, filed, pooling):
    folder = tiny.write_folder(tmp_path / "model", variant)
    tiny_models.write_json(folder / "1_Pooling" / "config.json", {"pooling_mode": filed})
    with Server(folder, "--pooling", pooling, *["--stages", 2] * (variant == "bert")) as server:
        assert_golden(server, variant, slice(4))


def test_the_pooling_flag_makes_the_first_decoder_an_embedder(tmp_path, tiny_model):
    keys = {"tokenizer.ggml.add_eos_token": True}
    keys["tokenizer.ggml.eos_token_id"] = tiny_models.END_OF_TEXT
    path = tiny_models.write_gguf(tmp_path / "m.gguf", "qwen3", metadata=keys)
    with Server(path, tiny_model, "-c", 2048, env={"LLAMA_ARG_POOLING": "last"}) as server:
        assert_golden(server, "qwen3", slice(4))
        assert server.ask(COMPLETE, prompt="x", max_tokens=1)["model"] == "tiny"
    assert "is a decoder that reranks" in start_error(path, "--pooling", "rank")


def test_an_old_checkpoint_with_no_modules(tmp_path):
    """Its norms have gamma and beta, and it comes with the head that it was trained with."""
    folder = tiny.write_folder(tmp_path / "model", "bert", architectures=["BertForMaskedLM"])
    (folder / "modules.json").unlink()
    weights = {"cls.predictions.bias": np.zeros(4, np.float32)}
    for name, values in load_file(folder / "model.safetensors").items():
        name = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        weights[f"bert.{name}"] = values
    save_file(weights, folder / "model.safetensors")
    with Server(folder) as server:
        assert_golden(server, "bert")


def test_quantised_when_asked(tmp_path):
    with Server(tiny.write_folder(tmp_path / "model", "bert"), "--quant", "q8_0") as server:
        errors = np.abs(embed(server, tiny.TEXTS)[:, :16] - GOLDEN["bert"])
        assert 2e-4 < errors.max() < 0.03


def cosines(actual, expected):
    lengths = np.linalg.norm(actual, axis=1) * np.linalg.norm(expected, axis=1)
    return (actual * expected).sum(axis=1) / lengths


@pytest.mark.parametrize("name", real.EMBEDDERS)
def test_real_embedders(name):
    with Server(download(name)) as server:
        assert refusal(server, EMBED, input=real.TEXTS)["code"] == "context_length_exceeded"
        actual = embed(server, real.TEXTS, truncate=True)
    assert cosines(actual, np.array(GOLDEN[name])).min() > 0.99999
    assert np.abs(actual - GOLDEN[name]).max() < 2e-4


def test_real_reranker():
    with Server(download(real.RERANKER)) as server:
        actual = scores_of(server, real.QUERY, real.DOCUMENTS)
    assert np.abs(actual - GOLDEN[real.RERANKER]).max() < 1e-3
    assert list(np.argsort(actual)) == list(np.argsort(GOLDEN[real.RERANKER]))


def test_real_embedder_from_the_converter(tmp_path):
    """GGUF does not keep sentence-transformers' limit, so the request gives it."""
    with Server(converter.convert(download(real.MINILM), tmp_path / "m.gguf")) as server:
        actual = embed(server, real.TEXTS, truncate_prompt_tokens=256)
    assert np.abs(actual - GOLDEN[real.MINILM]).max() < 2e-4


# ---- Exactness, and load ----


@pytest.mark.parametrize("variant", ["bert", "qwen3", "qwen2-mean", "embeddinggemma"])
def test_company_changes_no_bit(tmp_path, variant):
    rng = random.Random(1)
    folder = tiny.write_folder(tmp_path / "model", variant)
    texts = [tiny.prose(rng.choice([1, 3, 9, 30, 70]), seed) for seed in range(60)]
    texts += [tiny.prose(150), tiny.prose(280)]
    with Server(folder) as server:
        alone = np.concatenate([embed(server, text) for text in texts])
    assert len(np.unique(alone, axis=0)) == len(set(texts))
    orders = [rng.sample(range(len(texts)), len(texts)) for _ in range(4)]
    for flags in [
        ("-t", 3),
        ("-np", 3, "-c", 1500, "--prefill-max", 128),
        ("--stages", 2),
        ("--tensor-parallel", 3),
    ]:
        with Server(folder, *flags) as server, ThreadPoolExecutor(len(orders)) as pool:
            batches = pool.map(lambda order: embed(server, [texts[i] for i in order]), orders)
            for order, vectors in zip(orders, batches, strict=True):
                assert vectors.tobytes() == alone[order].tobytes(), flags


def test_2048_inputs_come_back_in_order(bert):
    kinds = [tiny.prose(1 + seed % 12, seed) for seed in range(40)]
    expected = embed(bert, kinds)
    order = random.Random(2).choices(range(len(kinds)), k=2048)
    reply = bert.client().embeddings.create(model="any", input=[kinds[i] for i in order])
    assert np.array_equal([item.embedding for item in reply.data], expected[order])
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(3 + i % 12 for i in order)
    assert refusal(bert, EMBED, input=["a"] * 2049)["param"] == "input"


def test_a_burst_of_connections(bert):
    expected = embed(bert, "kelp")[0]
    connections = [bert.send(EMBED, {"input": "kelp"}) for _ in range(128)]
    for connection in connections:
        with connection:
            vector = read_reply(connection).json["data"][0]["embedding"]
        assert np.array_equal(np.float32(vector), expected)


def test_a_query_passes_a_long_batch_whose_client_then_leaves(tmp_path):
    folder = tiny.write_folder(tmp_path / "model", "bert")
    with Server(folder, "--device", "reference", "-np", 2) as server:
        with server.send(EMBED, {"input": [tiny.prose(200)] * 2048}):
            wait_for(server.busy_slots)
            embed(server, "kelp")
            wait_for(server.busy_slots)  # It goes on, though all slots are idle between its steps.
        wait_for(lambda: not server.busy_slots())
        server.wait_for_log(r"\b499\b")


@pytest.mark.parametrize(
    ("variant", "path", "body", "key"),
    [
        ("bert", EMBED, {"input": "kelp", "encoding_format": "base64"}, "data"),
        (
            "bert-rank",
            "/v1/rerank",
            {"query": "a", "documents": ["kelp"], "return_documents": True},
            "results",
        ),
    ],
)
def test_heartbeats_carry_a_long_wait(tmp_path, variant, path, body, key):
    """The first request waits for the second."""
    flags = ["-np", 2, "--batch-wait-ms", 60_000, "--header-wait", 0, "--heartbeat", 0.01]
    with Server(tiny.write_folder(tmp_path / "model", variant), *flags) as server:
        with server.send(path, body) as waiting:
            wait_for(lambda: waiting.recv(1 << 16, socket.MSG_PEEK).count(b"1\r\n \r\n") >= 3)
            expected = server.ask(path, **body)[key]
            assert len(expected) == 1 and read_reply(waiting).json[key] == expected


# ---- The routes ----


def test_base64_holds_the_same_floats(bert):
    (item,) = bert.ask(EMBED, input="kelp", encoding_format="base64")["data"]
    assert base64.b64decode(item["embedding"], validate=True) == embed(bert, "kelp").tobytes()
    for dimensions in (1, 2, 3):
        options = {"dimensions": dimensions, "encoding_format": "base64"}
        (item,) = bert.ask(EMBED, input="kelp", **options)["data"]
        expected = embed(bert, "kelp", dimensions=dimensions).tobytes()
        assert item["embedding"] == base64.b64encode(expected).decode()


def test_dimensions_and_normalize(bert):
    (raw,) = embed(bert, "kelp", normalize=False)
    assert np.linalg.norm(raw) > 2
    assert np.allclose(embed(bert, "kelp"), raw / np.linalg.norm(raw), atol=1e-6)
    assert np.allclose(embed(bert, "kelp", dimensions=9), raw[:9] / np.linalg.norm(raw[:9]))


def test_tokens_run_as_they_are(bert):
    texts = ["cold water", "a boat"]
    ids = [tiny.make_tokenizer("bert").encode(text).ids for text in texts]
    assert np.array_equal(embed(bert, ids), embed(bert, texts))
    assert np.array_equal(embed(bert, ids[0]), embed(bert, texts[0]))
    assert embed(bert, [5]).shape == (1, 64)


def test_truncation(bert):
    words = tiny.prose(2100).split()
    fitting = embed(bert, " ".join(words[:2046]))
    error = refusal(bert, EMBED, input=["kelp", " ".join(words[:2047])])
    assert error["code"] == "context_length_exceeded"
    assert "2048 tokens, and 'input[1]' has 2049" in error["message"]
    for options in [{"truncate": True}, {"truncate_prompt_tokens": -1}]:
        assert np.array_equal(embed(bert, " ".join(words), **options), fitting)
    short = embed(bert, " ".join(words), truncate_prompt_tokens=7)
    assert np.array_equal(short, embed(bert, " ".join(words[:5])))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "'input' must be a string"),
        ({"input": []}, "'input' must be a string"),
        ({"input": 3}, "'input' must be a string"),
        ({"input": ["a", None]}, "'input[1]' must be"),
        ({"input": [[]]}, "'input[0]' must be"),
        ({"input": [1, None]}, "'input[1]'"),
        ({"input": ["a", 1]}, "'input[1]'"),
        ({"input": [[100257]]}, "check_embedding_ctx_length"),
        ({"input": "a", "encoding_format": "hex"}, "'encoding_format'"),
        ({"input": "a", "dimensions": -2}, "'dimensions'"),
        ({"input": "a", "dimensions": 65}, "from 1 to 64"),
        ({"input": "a", "truncate": "yes"}, "'truncate'"),
        ({"input": "a", "truncate_prompt_tokens": 1}, "cannot be cut to 1 tokens"),
    ],
)
def test_bad_requests(bert, body, cause):
    assert cause in refusal(bert, EMBED, **body)["message"]


def test_each_model_says_what_it_is_for(bert, reranker, tiny_server):
    cases = [
        (bert, COMPLETE, {"prompt": "a"}, "makes embeddings, and cannot generate text"),
        (bert, CHAT, {"messages": user("a")}, "makes embeddings, and cannot generate text"),
        (bert, RERANK, {"query": "a", "documents": ["b"]}, "cannot rerank documents"),
        (reranker, EMBED, {"input": "a"}, "reranks documents, and cannot make embeddings"),
        (tiny_server, EMBED, {"input": "a"}, "generates text, and cannot make embeddings"),
    ]
    for server, path, body, cause in cases:
        assert cause in refusal(server, path, **body)["message"]
    paths = [CHAT, COMPLETE, "/v1/messages", "/v1/messages/count_tokens", "/v1/responses", "/fit"]
    paths += ["/v1/responses/input_tokens", "/api/chat", "/api/generate", "/completion", "/infill"]
    for server in (bert, reranker):
        for path in [*paths, "/apply-template"]:
            assert "cannot generate text" in str(refusal(server, path, stream=True)), path


def test_rerank(reranker):
    documents = tiny.TEXTS[:4]
    best = np.argsort(GOLDEN["bert-rank"][:4])[::-1][:2]
    objects = [{"text": text} for text in documents]
    reply = reranker.ask(
        RERANK, query=tiny.QUERY, documents=objects, top_n=2, return_documents=True
    )
    assert [result["index"] for result in reply["results"]] == list(best)
    assert [result["document"] for result in reply["results"]] == [objects[i] for i in best]
    logits = scores_of(reranker, tiny.QUERY, documents, normalize=False)
    assert np.allclose(1 / (1 + np.exp(-logits)), scores_of(reranker, tiny.QUERY, documents))

    words = tiny.prose(2100).split()
    error = refusal(reranker, RERANK, query="kelp", documents=[" ".join(words)], truncate=False)
    assert error["code"] == "context_length_exceeded"
    cut = scores_of(reranker, "kelp", [" ".join(words)], truncate=True)
    assert cut == scores_of(reranker, "kelp", [" ".join(words[:2044])])
    for body in [
        {"documents": ["a"]},
        {"query": "a"},
        {"query": "a", "documents": [3]},
    ]:
        assert refusal(reranker, RERANK, **body)["param"].startswith(("query", "documents"))


def test_ollama(tmp_path):
    with Server(tiny.write_folder(tmp_path / "model", "bert-dense")) as server:
        client = ollama.Client(server.url, trust_env=False)
        raw = embed(server, tiny.TEXTS[:2])
        reply = client.embed("any", tiny.TEXTS[:2])
        assert np.allclose(reply.embeddings, raw / np.linalg.norm(raw, axis=1, keepdims=True))
        assert reply.prompt_eval_count > 0
        assert np.array_equal(np.float32(client.embeddings("any", "kelp").embedding), raw[0])
        assert client.embed("any", "").embeddings == []
        assert (
            len(client.embed("any", tiny.prose(2100), truncate=True, dimensions=5).embeddings[0])
            == 5
        )
        with pytest.raises(ollama.ResponseError, match="maximum context length") as failure:
            client.embed("any", tiny.prose(2100), truncate=False)
        assert failure.value.status_code == 400
        assert client.show("any").capabilities == ["embedding"]


# ---- Models that are refused ----


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        (
            "modules.json",
            'Normalize"',
            'Router"',
            "module 2 is a sentence_transformers.models.Router",
        ),
        ("modules.json", '"1_Pooling"', '"../1_Pooling"', "a path in the same folder"),
        ("modules.json", '"1_Pooling"', '"absent"', "absent/config.json"),
        ("modules.json", "[", "", "modules.json"),
        ("1_Pooling/config.json", '"mean"', '"weightedmean"', "exactly one of mean, cls"),
        (
            "config.json",
            '"vocab_size"',
            '"position_embedding_type": "relative_key", "v"',
            "relative_key",
        ),
        (
            "config.json",
            '"num_attention_heads": 2',
            '"num_attention_heads": 3',
            "does not make 3 heads",
        ),
    ],
)
def test_damaged_folders(tmp_path, file, old, new, cause):
    path = tiny.write_folder(tmp_path / "model", "bert") / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    assert cause in start_error(tmp_path / "model")


@pytest.mark.parametrize("variant", ["bert", "bert-rank"])
def test_tokens_that_the_table_lacks(tmp_path, variant):
    folder = tiny.write_folder(tmp_path / "model", variant)
    weights = load_file(folder / "model.safetensors")
    (table,) = (name for name in weights if "word_embeddings" in name)
    weights[table] = weights[table][:8]
    save_file(weights, folder / "model.safetensors")
    path = RERANK if variant in tiny.RERANKERS else EMBED
    with Server(folder) as server:
        assert server.ask(path, input="kelp", query="kelp", documents=["sea"])
        for query, document in [("nets", "nets"), ("kelp", "nets"), ("nets", "sea")]:
            body = {"input": [query, document], "query": query, "documents": [document]}
            assert "ids run from 0 to 7" in refusal(server, path, **body)["message"]


def test_classifiers_that_cannot_rerank(tmp_path):
    folder = tiny.write_folder(tmp_path / "model", "bert-rank")
    assert "needs BERT's pooler" in start_error(tiny.write_gguf(folder, "bert-rank"))
    weights = load_file(folder / "model.safetensors")
    weights["classifier.weight"] = np.zeros((3, 64), np.float32)
    save_file(weights, folder / "model.safetensors")
    assert "classifies into 3 labels" in start_error(folder)

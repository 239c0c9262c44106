"""Asks for embeddings and scores, and holds what sentence-transformers gives."""

import json

import numpy as np

from support.models import tiny_encoders as tiny
from support.paths import GOLDEN_FOLDER

GOLDEN = json.loads((GOLDEN_FOLDER / "encoders.json").read_text())
EMBED = "/v1/embeddings"
RERANK = "/v1/rerank"
# Decoders round their keys and values to 16 bits.
TOLERANCES = {"qwen3": 2e-3, "qwen2-mean": 2e-3, "qwen3-rank": 2e-3}


def embed(server, texts, **options):
    data = server.ask(EMBED, input=texts, **options)["data"]
    assert [item["index"] for item in data] == list(range(len(data)))
    return np.array([item["embedding"] for item in data], np.float32)


def scores_of(server, query, documents, **options):
    results = server.ask(RERANK, query=query, documents=documents, **options)["results"]
    ranked = [result["relevance_score"] for result in results]
    assert ranked == sorted(ranked, reverse=True)
    return np.array([r["relevance_score"] for r in sorted(results, key=lambda r: r["index"])])


def assert_golden(server, variant, texts=slice(None)):
    if variant in tiny.RERANKERS:
        actual = scores_of(server, tiny.QUERY, tiny.TEXTS[texts])
    else:
        actual = embed(server, tiny.TEXTS[texts], truncate=True)[:, :16]
    assert np.abs(actual - GOLDEN[variant][texts]).max() < TOLERANCES.get(variant, 2e-4)

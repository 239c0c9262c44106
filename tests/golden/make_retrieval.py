"""Writes retrieval.json from transformers in float32: inputs that are cut, and the vectors of
single tokens. Needs PyTorch.

PYTHONPATH=tests/python python tests/golden/make_retrieval.py
"""

import tempfile
from pathlib import Path

import torch
from make_logits import write
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from support.models import real_encoders as real
from support.models import tiny_encoders as tiny
from support.skips import download

DIMENSIONS = 16
SIDES = ["right", "left"]


def rounded(values):
    return values.detach().double().round(decimals=4).tolist()


def encode(folder, side, length, *texts):
    tokenizer = AutoTokenizer.from_pretrained(folder, truncation_side=side)
    return tokenizer(*texts, truncation=True, max_length=length, return_tensors="pt")


def cut_vector(side):
    folder = download(real.MINILM)
    states = AutoModel.from_pretrained(folder)(**encode(folder, side, 256, real.LONG))[0]
    return rounded(torch.nn.functional.normalize(states.mean(1))[0, :DIMENSIONS])


def cut_scores(side):
    folder = download(real.RERANKER)
    model = AutoModelForSequenceClassification.from_pretrained(folder)
    return [rounded(model(**encode(folder, side, 512, *pair))[0][0, 0]) for pair in real.LONG_PAIRS]


def token_vectors(scratch, variant):
    folder = tiny.write_folder(scratch / variant, variant)
    inputs = encode(folder, "right", 2048, tiny.prose(90))
    return rounded(AutoModel.from_pretrained(folder)(**inputs)[0][0, :, :2])


if __name__ == "__main__":
    entries = {f"vector-{side}": cut_vector(side) for side in SIDES}
    entries |= {f"scores-{side}": cut_scores(side) for side in SIDES}
    with tempfile.TemporaryDirectory() as scratch:
        entries |= {name: token_vectors(Path(scratch), name) for name in ["bert-dense", "qwen3"]}
    write("retrieval.json", entries)

"""Writes encoders.json from sentence-transformers and transformers in float32. Needs PyTorch.

PYTHONPATH=tests/python python tests/golden/make_encoders.py
"""

import tempfile
from pathlib import Path

import torch
from make_logits import write
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import AutoTokenizer, T5ForConditionalGeneration

from support.models import real_encoders as real
from support.models import tiny_encoders as tiny
from support.skips import download

TINY_DIMENSIONS = 16
REPLY_TOKENS = 40


def rounded(values, digits=4):
    return torch.as_tensor(values).double().round(decimals=digits).tolist()


def embeddings(folder, texts, dimensions=None):
    model = SentenceTransformer(str(folder), device="cpu")
    return [rounded(model.encode(text)[:dimensions]) for text in texts]


def scores(folder, query, documents):
    model = CrossEncoder(str(folder), device="cpu")
    return rounded([float(model.predict([(query, document)])[0]) for document in documents])


def replies(folder, prompts, **options):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = T5ForConditionalGeneration.from_pretrained(folder)
    for prompt in prompts:
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        output = model.generate(
            ids, do_sample=False, output_logits=True, return_dict_in_generate=True, **options
        )
        tokens = output.sequences[0, 1:]
        logits = torch.cat(output.logits)[:, : len(tokenizer)]
        yield {
            "text": tokenizer.decode(
                tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
            ),
            "tokens": tokens.tolist(),
            "logprobs": rounded(logits.log_softmax(1)[range(len(tokens)), tokens], 3),
        }


def tiny_entries(scratch):
    for variant in tiny.EMBEDDERS:
        folder = tiny.write_folder(scratch / variant, variant)
        yield variant, embeddings(folder, tiny.TEXTS, TINY_DIMENSIONS)
    for variant in tiny.RERANKERS:
        yield variant, scores(tiny.write_folder(scratch / variant, variant), tiny.QUERY, tiny.TEXTS)
    for variant in tiny.T5S:
        folder = tiny.write_folder(scratch / variant, variant)
        banned = [2, *range(len(tiny.SPECIAL + tiny.UNIGRAMS), tiny.VOCABULARY_SIZE)]
        options = {"max_new_tokens": REPLY_TOKENS, "suppress_tokens": banned, "use_cache": False}
        yield variant, list(replies(folder, tiny.PROMPTS, **options))


def real_entries():
    for name in real.EMBEDDERS:
        yield name, embeddings(download(name), real.TEXTS)
    yield real.RERANKER, scores(download(real.RERANKER), real.QUERY, real.DOCUMENTS)
    for name in real.T5S:
        yield name, list(replies(download(name), real.PROMPTS, max_new_tokens=real.MAX_TOKENS))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write("encoders.json", dict(tiny_entries(Path(scratch))) | dict(real_entries()))

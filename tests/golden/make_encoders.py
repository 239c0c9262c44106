"""Writes encoders.json from sentence-transformers and transformers in float32. Needs PyTorch.

PYTHONPATH=tests/python python tests/golden/make_encoders.py [NAME...]
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
from make_logits import HERE, write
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
    model = SentenceTransformer(str(folder), device="cpu", model_kwargs={"dtype": torch.float32})
    return [rounded(model.encode(text)[:dimensions]) for text in texts]


def scores(folder, query, documents, **options):
    model = CrossEncoder(str(folder), device="cpu")
    return rounded([float(model.predict([(query, text)], **options)[0]) for text in documents])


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


def wanted(names):
    return [name for name in names if name in sys.argv[1:] or len(sys.argv) == 1]


def tiny_entries(scratch):
    for variant in wanted(tiny.EMBEDDERS):
        folder = tiny.write_folder(scratch / variant, variant)
        yield variant, embeddings(folder, tiny.TEXTS, TINY_DIMENSIONS)
    for variant in wanted(tiny.RERANKERS):
        folder = tiny.write_folder(scratch / variant, variant)
        yield variant, scores(folder, tiny.QUERY, tiny.TEXTS)
        if variant == "qwen3-rank":
            query, texts = f"{tiny.QUERY}?", tiny.TEXTS[:4]
            yield "qwen3-rank-instructed", scores(folder, query, texts, prompt=tiny.INSTRUCTION)
    for variant in wanted(tiny.T5S):
        folder = tiny.write_folder(scratch / variant, variant)
        banned = [2, *range(len(tiny.SPECIAL + tiny.UNIGRAMS), tiny.VOCABULARY_SIZE)]
        options = {"max_new_tokens": REPLY_TOKENS, "suppress_tokens": banned, "use_cache": False}
        yield variant, list(replies(folder, tiny.PROMPTS, **options))


def real_entries():
    for name in wanted(real.EMBEDDERS):
        yield name, embeddings(download(name), real.TEXTS)
    for name in wanted(real.SAMPLED_EMBEDDERS):
        yield name, embeddings(download(name), real.SAMPLED_TEXTS, real.SAMPLED_DIMENSIONS)
    for name in wanted([real.RERANKER]):
        yield name, scores(download(name), real.QUERY, real.DOCUMENTS)
    for name in wanted(real.T5S):
        yield name, list(replies(download(name), real.PROMPTS, max_new_tokens=real.MAX_TOKENS))


if __name__ == "__main__":
    kept = json.loads((HERE / "encoders.json").read_text()) if sys.argv[1:] else {}
    with tempfile.TemporaryDirectory() as scratch:
        write("encoders.json", kept | dict(tiny_entries(Path(scratch))) | dict(real_entries()))

"""Records Llama's variants and some real models from transformers in float32. Needs PyTorch.

PYTHONPATH=tests/python python tests/golden/make_logits.py
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

from support.models import logits, tiny_models
from tools.agreement import find_folder, transformers_logits

HERE = Path(__file__).parent
# Both sides of a page, a chunk, the window of 40 and the original RoPE context of 64.
POSITIONS = [0, 1, 5, 31, 32, 37, 39, 40, 41, 63, 64, 100, 159]
IDS = list(range(0, 320, 29))
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROSE = (
    "The ferry left the harbour a little after six, when the fog had begun to lift from the "
    "water. Most of the passengers went inside to find coffee, but an old woman stayed at the "
    "rail and watched the town grow smaller. She had lived there for 47 years, and she could name "
    "every roof. A boy asked her how long the crossing would take. “About two hours,” she said, "
    "“unless the wind turns, and then it takes as long as it likes.” He thought about this for a "
    "while, and then he asked whether she had ever seen a whale."
)


def write(name, entries):
    lines = (
        f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}"
        for key, value in entries.items()
    )
    (HERE / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def tiny_logits(variant):
    """Also checks that transformers takes both layouts of config as the same model."""
    tokens = tiny_models.random_tokens(POSITIONS[-1] + 1)
    with tempfile.TemporaryDirectory() as scratch:
        old, new = (
            transformers_logits(tiny_models.write_folder(scratch, variant, version=version), tokens)
            for version in (4, 5)
        )
    assert np.array_equal(old, new), variant
    return old[np.ix_(POSITIONS, IDS)].astype(float).round(3).tolist()


def real_logprobs(model):
    folder = find_folder(model)
    tokens = AutoTokenizer.from_pretrained(folder).encode(PROSE)
    logprobs = logits.log_softmax(transformers_logits(folder, tokens))
    best = np.argsort(-logprobs, axis=1)[:, :3]
    return {
        "model": model,
        "tokens": tokens,
        "best": best.tolist(),
        "logprobs": np.take_along_axis(logprobs, best, axis=1).round(3).tolist(),
    }


if __name__ == "__main__":
    variants = {variant: tiny_logits(variant) for variant in tiny_models.VARIANTS}
    write("tiny_logits.json", {"positions": POSITIONS, "ids": IDS} | variants)
    write("smollm2_logprobs.json", real_logprobs(REAL_MODEL))
    write("gpt2_logprobs.json", real_logprobs("openai-community/gpt2"))
    write("granite_logprobs.json", real_logprobs("ibm-granite/granite-4.0-350m"))

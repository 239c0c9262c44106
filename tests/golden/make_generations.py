"""Records replies from transformers' `generate`. Needs PyTorch.

PYTHONPATH=tests/python python tests/golden/make_generations.py
"""

import json
import tempfile
from pathlib import Path

import family_models as families
import tiny_models
import torch
import transformers

LETTERS = list(b"ABCDEFGHIJKLMNOPQRSTUVWXYZ")  # No merge joins them, so text gives tokens back.


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def generate(model, prompt, count, **options):
    """The tokens, and the logprob of each before any bias."""
    output = model.generate(
        torch.tensor([prompt]),
        max_new_tokens=count,
        return_dict_in_generate=True,
        output_logits=True,
        **options,
    )
    tokens = output.sequences[0, len(prompt) :].tolist()
    rows = torch.cat(output.logits).log_softmax(-1)
    return tokens, [round(row[token].item(), 4) for row, token in zip(rows, tokens, strict=True)]


def long_rope(scratch):
    model = load(families.write_folder(scratch, "phi3-long"))
    text = [32 + token % 95 for token in tiny_models.random_tokens(80)]
    bias = [[[token], 30.0] for token in LETTERS]
    cases = []
    for length, count in [(40, 20), (50, 40), (63, 4), (64, 4), (65, 4), (80, 20)]:
        tokens, logprobs = generate(model, text[:length], count, sequence_bias=bias)
        cases.append(
            {"prompt": text[:length], "text": bytes(tokens).decode(), "logprobs": logprobs}
        )
    return {"favoured": LETTERS, "cases": cases}


def main():
    for record in (long_rope,):
        with tempfile.TemporaryDirectory() as scratch:
            text = json.dumps(record(Path(scratch)), separators=(",", ":"))
        Path(__file__).with_name(f"{record.__name__}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()

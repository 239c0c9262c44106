"""Records replies from transformers' `generate`. Needs PyTorch.

PYTHONPATH=tests/python python tests/golden/make_generations.py
"""

import json
import tempfile
from pathlib import Path

import torch
import transformers

from support.models import family_models as families
from support.models import tiny_models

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


def generation_settings(scratch):
    """Each case's settings are made from the plain reply, so that they change it."""

    def reply(settings, prompt):
        tiny_models.write_json(folder / "generation_config.json", common | settings)
        return generate(load(folder), prompt, 40)[0]

    folder = tiny_models.write_folder(scratch, "llama-tied")
    spare = list(range(tiny_models.END_OF_TEXT, tiny_models.BASE["vocab_size"]))
    common = {"do_sample": False, "suppress_tokens": spare}
    prompt = [token % 256 for token in tiny_models.random_tokens(100)]
    plain = reply({}, prompt)
    ends = {"eos_token_id": plain[4]}
    cases = [
        ({}, prompt),
        ({"repetition_penalty": 1.5}, prompt),
        ({"no_repeat_ngram_size": 1}, prompt),
        ({"no_repeat_ngram_size": 3}, prompt),
        ({"bad_words_ids": [[plain[0]]]}, prompt),
        ({"bad_words_ids": [[prompt[-1], plain[0]]]}, prompt),
        ({"bad_words_ids": [plain[1:4]]}, prompt),
        ({"begin_suppress_tokens": plain[:2]}, prompt),
        ({"forced_bos_token_id": 65}, prompt[:1]),
        *((ends | {"min_new_tokens": least}, prompt) for least in (4, 5)),
        *((ends | {"min_length": least}, prompt) for least in (104, 105)),
    ]
    return [
        {"settings": common | settings, "length": len(start), "tokens": reply(settings, start)}
        for settings, start in cases
    ]


def main():
    for record in (long_rope, generation_settings):
        with tempfile.TemporaryDirectory() as scratch:
            text = json.dumps(record(Path(scratch)), separators=(",", ":"))
        Path(__file__).with_name(f"{record.__name__}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()

"""Compares baton, unquantised, with transformers in float32 on a real model. Needs PyTorch.

python -m tools.agreement HuggingFaceTB/SmolLM2-360M-Instruct prose.txt
"""

import argparse
import sys
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

from support.models import logits

LEAST_AGREEMENT = 0.99
MOST_DIVERGENCE = 1e-3


def find_folder(model):
    if Path(model).is_dir():
        return model
    return snapshot_download(
        model, allow_patterns=["*.json", "*.safetensors"], ignore_patterns="*/*"
    )


def transformers_logits(folder, tokens):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, or owner/repo")
    parser.add_argument("text", type=Path)
    parser.add_argument("--tokens", type=int, default=2048)
    parser.add_argument("--gguf", help="run baton on this conversion of the model instead")
    arguments = parser.parse_args()

    folder = find_folder(arguments.model)
    tokens = AutoTokenizer.from_pretrained(folder).encode(arguments.text.read_text())
    if len(tokens) < arguments.tokens:
        sys.exit(f"{arguments.text} has only {len(tokens)} tokens")
    tokens = tokens[: arguments.tokens]
    expected = transformers_logits(folder, tokens)
    actual = logits.compute(arguments.gguf or folder, tokens)
    agreement = (expected.argmax(axis=1) == actual.argmax(axis=1)).mean()
    divergence = logits.divergence(expected, actual)
    print(f"{len(tokens)} tokens: top-1 agreement {agreement:.2%}, mean KL {divergence:.2e}")
    sys.exit(0 if agreement >= LEAST_AGREEMENT and divergence <= MOST_DIVERGENCE else 1)


if __name__ == "__main__":
    main()

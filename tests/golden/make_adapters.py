"""Records tests/golden/adapters.json from PEFT. Needs PyTorch, peft and BATON_CONVERTER.

    PYTHONPATH=tests/python python tests/golden/make_adapters.py

It also runs baton on each adapter as PEFT saves it again, and checks that the tests' GGUF adapters
hold what convert_lora_to_gguf.py writes.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import gguf
import numpy as np
import peft
import torch
import transformers

from support.models import adapters, converter, logits
from support.paths import GOLDEN_FOLDER
from support.skips import download

TOLERANCE = 0.02


def load(model, folder):
    base = transformers.AutoModelForCausalLM.from_pretrained(
        model, dtype=torch.float32, attn_implementation="eager"
    )
    return peft.PeftModel.from_pretrained(base, folder).eval()


def logits_of(adapted, tokens):
    with torch.no_grad():
        return adapted(torch.tensor([tokens])).logits[0].numpy()


def check_converter(model, folder, adapter, architecture):
    script = Path(converter.script()).with_name("convert_lora_to_gguf.py")
    path = folder / "converted.gguf"
    command = [converter.python(), script, folder, "--base", model, "--outfile", path]
    subprocess.run([*command, "--outtype", "f32"], check=True)
    theirs = {tensor.name: tensor.data for tensor in gguf.GGUFReader(path).tensors}
    ours = adapter.gguf_tensors(architecture)
    assert theirs.keys() == ours.keys(), theirs.keys() ^ ours.keys()
    differing = [name for name in ours if not np.array_equal(theirs[name], ours[name])]
    assert not differing, differing
    return path


def record_case(name, scratch):
    model, adapter = adapters.write_case(name, scratch / "model")
    folder = adapter.write_folder(scratch / "adapter")
    adapted = load(model, folder)
    expected = logits_of(adapted, adapters.TOKENS)
    adapted.save_pretrained(scratch / "saved")
    forms = [folder, scratch / "saved"]
    if name in ("llama", "qwen35"):
        forms.append(check_converter(model, folder, adapter, name))
    for form in forms:
        actual = logits.compute(model, adapters.TOKENS, "reference", adapters=[form])
        print(name, form.name, f"{np.abs(actual - expected).max():.4f}")
        assert np.abs(actual - expected).max() < TOLERANCE
    return adapters.sample(expected).astype(float).round(3).tolist()


def record_real(scratch):
    plain = json.loads((GOLDEN_FOLDER / "smollm2_logprobs.json").read_text())
    model, tokens = download(plain["model"]), plain["tokens"][:40]
    adapted = load(model, adapters.for_real_model(model).write_folder(scratch))
    logprobs = logits.log_softmax(logits_of(adapted, tokens))
    best = np.argsort(-logprobs, axis=1)[:, :3]
    found = np.take_along_axis(logprobs, best, axis=1).round(3)
    return {"tokens": tokens, "best": best.tolist(), "logprobs": found.tolist()}


def main():
    transformers.logging.disable_progress_bar()
    entries = {}
    for name in [*adapters.CASES, "real"]:
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            entries[name] = record_real(scratch) if name == "real" else record_case(name, scratch)
    lines = (f"{json.dumps(k)}:{json.dumps(v, separators=(',', ':'))}" for k, v in entries.items())
    (GOLDEN_FOLDER / "adapters.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()

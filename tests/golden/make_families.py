"""Records tests/golden/families/ from transformers. Needs PyTorch, and BATON_CONVERTER.

    PYTHONPATH=tests/python python tests/golden/make_families.py [RECIPE...]

It also runs baton on each folder, and on the files of llama.cpp's converter, plain and fused, and
compares every logit with transformers'.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.numpy import load_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from support.models import converter, logits, tiny_models
from support.models import family_models as families

TOLERANCE = 0.02


def unquantised(config):
    return {key: value for key, value in config.items() if key != "quantization_config"}


def model_class(config):
    return getattr(transformers, config["architectures"][0])


def saved_by_transformers(config, folder):
    """The shapes of the tensors, and the config as it is written back."""
    folder.mkdir()
    tiny_models.write_json(folder / "config.json", unquantised(config))
    model_class(config)(transformers.AutoConfig.from_pretrained(folder)).save_pretrained(folder)
    shapes = {name: array.shape for name, array in load_file(folder / "model.safetensors").items()}
    resaved = json.loads((folder / "config.json").read_text())
    resaved |= {key: config[key] for key in config.keys() & {"quantization_config"}}
    return families.fold_shapes(shapes), resaved


def transformers_logits(config, weights, tokens, folder):
    weights = dict(weights)
    for name in [name.removesuffix("_blocks") for name in weights if name.endswith("_blocks")]:
        packed = (torch.from_numpy(weights.pop(f"{name}_{part}")) for part in ("blocks", "scales"))
        weights[name] = convert_moe_packed_tensors(*packed, dtype=torch.float32).numpy()
    families.write_files(folder, unquantised(config), weights)
    model, report = model_class(config).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def record(name, scratch):
    """Returns the largest error of a logit."""
    config, tokens = families.config_of(name), families.tokens_of(name)
    shapes, resaved = saved_by_transformers(config, scratch / "saved")
    weights = families.make_weights(name, shapes)
    expected = transformers_logits(config, weights, tokens, scratch / "plain")
    entries = {"shapes": shapes, "config": resaved}
    entries["logits"] = families.sample(expected).astype(float).round(3).tolist()
    lines = (f"{json.dumps(k)}:{json.dumps(v, separators=(',', ':'))}" for k, v in entries.items())
    (families.RECORDS / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    models = {"folder": families.write_files(scratch / "folder", config, weights)}
    if families.has_gguf(name):
        options = families.RECIPES[name].get("converter", {})
        models["gguf"] = converter.convert_tiny(models["folder"], options)
        models["fused"] = converter.convert_tiny(models["folder"], options | {"fused": True})
    errors = {
        form: np.abs(logits.compute(model, tokens, "reference") - expected).max(axis=1)
        for form, model in models.items()
    }
    print(
        f"{name}: deviation {expected.std():.1f}",
        *(f"{k} {v.max():.4f} ({(v >= TOLERANCE).sum()} rows out)" for k, v in errors.items()),
        sep=", ",
    )
    return max(rows.max() for rows in errors.values())


def main():
    transformers.logging.disable_progress_bar()
    families.RECORDS.mkdir(exist_ok=True)
    failed = []
    for name in sys.argv[1:] or families.RECIPES:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                if not record(name, Path(scratch)) < TOLERANCE:
                    failed.append(name)
            except logits.Refused as refusal:
                print(f"{name}: {refusal}")
                failed.append(name)
    sys.exit(f"differing from transformers: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()

"""Records tests/golden/families/ from transformers and llama.cpp's converter. Needs PyTorch.

    PYTHONPATH=tests/python python tests/golden/make_families.py CONVERTER [RECIPE...]

It also runs baton on each folder, and on the converter's own files, plain and fused, and compares
every logit with transformers'.
"""

import argparse
import importlib
import json
import sys
import tempfile
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("converter", type=Path, help="the path of convert_hf_to_gguf.py")
parser.add_argument("recipes", nargs="*")
ARGUMENTS = parser.parse_args()
# The converter needs the gguf package that lies beside it.
sys.path[1:1] = [str(ARGUMENTS.converter.parent / "gguf-py"), str(ARGUMENTS.converter.parent)]

import gguf  # noqa: E402
import numpy as np  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402
from safetensors.numpy import load_file  # noqa: E402
from transformers.integrations.mxfp4 import convert_moe_packed_tensors  # noqa: E402

from support.models import family_models as families  # noqa: E402
from support.models import logits, tiny_models  # noqa: E402

TOLERANCE = 0.02
FUSIONS = {"fuse_qkv": "ATTN_QKV", "fuse_gate_up_exps": "FFN_GATE_UP_EXP"}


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


def write_vocabulary(converter):
    """The converter knows only published vocabularies, so it is handed ours."""
    tiny_models.add_metadata(
        converter.gguf_writer, tiny_models.gguf_tokenizer(len(tiny_models.TOKENS))
    )


def convert(folder, config, options, path, fused=False):
    base = importlib.import_module("conversion").get_model_class(config["architectures"][0])
    own = type(
        base.__name__, (base,), {"set_vocab": write_vocabulary, "model_arch": base.model_arch}
    )
    known = {tensor.name for tensor in gguf.MODEL_TENSORS[base.model_arch]}
    options = options | {key: fused and tensor in known for key, tensor in FUSIONS.items()}
    own(folder, gguf.LlamaFileType.ALL_F32, path, eager=True, **options).write()
    return path


def record_gguf(path):
    reader = gguf.GGUFReader(path)
    architecture = reader.fields["general.architecture"].contents()
    tensors = {tensor.name: tensor.data for tensor in reader.tensors}
    return {
        "metadata": {"general.architecture": architecture}
        | {k: v.contents() for k, v in reader.fields.items() if k.startswith(f"{architecture}.")},
        "constants": {k: v.tolist() for k, v in tensors.items() if k.startswith("rope_")},
        "digest": families.digest(tensors),
    }


def record(name, scratch):
    """Returns the largest error of a logit."""
    config, tokens = families.config_of(name), families.tokens_of(name)
    shapes, resaved = saved_by_transformers(config, scratch / "saved")
    weights = families.make_weights(name, shapes)
    expected = transformers_logits(config, weights, tokens, scratch / "plain")
    entries = {"shapes": shapes, "config": resaved}
    entries["logits"] = families.sample(expected).astype(float).round(3).tolist()
    models = {"folder": families.write_files(scratch / "folder", config, weights)}
    if families.has_gguf(name):
        options = families.RECIPES[name].get("converter", {})
        models["gguf"] = convert(models["folder"], config, options, scratch / "m.gguf")
        models["fused"] = convert(models["folder"], config, options, scratch / "f.gguf", fused=True)
        entries |= record_gguf(models["gguf"])
    lines = (f"{json.dumps(k)}:{json.dumps(v, separators=(',', ':'))}" for k, v in entries.items())
    (families.RECORDS / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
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
    for name in ARGUMENTS.recipes or families.RECIPES:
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

"""Converts folders with the classes of llama.cpp's converter, for converter.py. A line of JSON on
the input is a job, and the answer is a line with null or what went wrong."""

import gc
import importlib
import json
import os
import runpy
import sys
import traceback
from pathlib import Path

# PyTorch and transformers make a million objects that last, and each collection visits them all.
gc.set_threshold(100_000)

# The converter needs the gguf package that lies beside it.
sys.path[:1] = [str(Path(sys.argv[1]) / "gguf-py"), sys.argv[1]]

import gguf  # noqa: E402

FUSIONS = {"fuse_qkv": "ATTN_QKV", "fuse_gate_up_exps": "FFN_GATE_UP_EXP"}


def convert(folder, path, options, vocabulary):
    """The option "fused" stands for every fusion that the architecture has, and "mmproj" asks for
    the projector in place of the model."""

    def write_vocabulary(converter):
        """The converter knows only published vocabularies, so it is handed ours."""
        for key, value in vocabulary.items():
            if type(value) is int:
                converter.gguf_writer.add_uint32(key, value)
            else:
                converter.gguf_writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))

    config = json.loads((Path(folder) / "config.json").read_text())
    classes = importlib.import_module("conversion")
    base = classes.get_model_class(config["architectures"][0], options.pop("mmproj", False))
    # Some classes collect a job's findings in a list of their own, which the next would inherit.
    members = {key: [] for key, value in vars(base).items() if type(value) is list and not value}
    base = type(base.__name__, (base,), members | {"model_arch": base.model_arch})
    if options.pop("fused", False):
        known = {tensor.name for tensor in gguf.MODEL_TENSORS[base.model_arch]}
        options |= {key: tensor in known for key, tensor in FUSIONS.items()}
    converter = base(Path(folder), gguf.LlamaFileType.ALL_F32, Path(path), eager=True, **options)
    converter = getattr(converter, "impl", converter)  # Mistral 3's hands its work on.
    if isinstance(vocabulary, str):
        converter.get_vocab_base_pre = lambda *_: vocabulary
    else:
        converter.set_vocab = lambda: write_vocabulary(converter)
    converter.write()


def run_script(command):
    sys.argv = command
    runpy.run_path(command[0], run_name="__main__")


def main():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        failure = None
        try:
            job = json.loads(line)
            (run_script if "command" in job else convert)(**job)
        except Exception:
            failure = traceback.format_exc()
        print(json.dumps(failure), file=answers, flush=True)


if __name__ == "__main__":
    main()

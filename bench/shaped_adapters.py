#!/usr/bin/env python3
"""Writes LoRA adapters with seeded random weights for every matrix in the layers of a GGUF model.

It prints their paths with commas between, as --lora takes them. Needs numpy and gguf.
"""

import argparse
import math
from pathlib import Path

import gguf
import numpy as np

TERM_SIZE = 0.1  # Of a term's output, over its input.


def write(model: gguf.GGUFReader, path: Path, rank: int, seed: int) -> None:
    writer = gguf.GGUFWriter(path, model.fields["general.architecture"].contents())
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, rank)
    chance = np.random.default_rng(seed)
    for tensor in model.tensors:
        if not tensor.name.startswith("blk.") or len(tensor.shape) != 2 or "conv" in tensor.name:
            continue
        columns, rows = map(int, tensor.shape)
        down = chance.standard_normal((rank, columns), np.float32) / math.sqrt(columns)
        up = chance.standard_normal((rows, rank), np.float32) * (TERM_SIZE / math.sqrt(rank))
        writer.add_tensor(f"{tensor.name}.lora_a", down)
        writer.add_tensor(f"{tensor.name}.lora_b", up)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=8, help="[%(default)s]")
    parser.add_argument("--rank", type=int, default=16, help="[%(default)s]")
    arguments = parser.parse_args()
    model = gguf.GGUFReader(arguments.model)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    paths = [arguments.folder / f"adapter-{number}.gguf" for number in range(arguments.count)]
    for seed, path in enumerate(paths):
        write(model, path, arguments.rank, seed)
    print(",".join(map(str, paths)))


if __name__ == "__main__":
    main()

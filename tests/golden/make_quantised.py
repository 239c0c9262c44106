"""Records tests/golden/quantised.json: a digest of each format's sample matrix, as the program
that defines the format decodes it.

    PYTHONPATH=tests/python python tests/golden/make_quantised.py LIBGGML-BASE

Needs PyTorch, transformers, gptqmodel, autoawq, compressed-tensors, nvidia-modelopt and mlx, and
the library of ggml 1.0.
"""

import ctypes
import json
import sys

import mlx.core as mx
import numpy as np
import torch
from awq.utils.packing_utils import dequantize_gemm
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.pack_quantized.helpers import unpack_from_int32
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.utils.model import convert_gptq_v1_to_v2_format_module
from modelopt.torch.quantization.qtensor import NVFP4QTensor
from transformers import FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize

from support.models import low_bit_models as low
from support.models import quantised_models as quantised
from support.paths import GOLDEN_FOLDER

ROWS, COLUMNS = quantised.SAMPLE_SHAPE
SMALL_FLOATS = {"F8_E4M3": torch.float8_e4m3fn, "F8_E8M0": torch.float8_e8m0fnu}


def as_torch(part):
    """Sixteen-bit floats are widened, so that no program rounds its result."""
    dtype, values = part if isinstance(part, tuple) else (None, part)
    tensor = torch.from_numpy(np.ascontiguousarray(values))
    if dtype in SMALL_FLOATS:
        return tensor.view(SMALL_FLOATS[dtype])
    tensor = tensor.view(torch.bfloat16) if dtype == "BF16" else tensor
    return tensor.float() if tensor.is_floating_point() else tensor


def by_gptqmodel(config, parts):
    layer = TorchLinear(config["bits"], config["group_size"], False, True, COLUMNS, ROWS)
    for name, part in parts.items():
        setattr(layer, name, part.clone())
    if config["checkpoint_format"] == "gptq":
        convert_gptq_v1_to_v2_format_module(layer, config["bits"], torch.int32)
    return super(TorchLinear, layer).dequantize_weight().T


def by_autoawq(_, parts):
    group = COLUMNS // len(parts["scales"])
    return dequantize_gemm(parts["qweight"], parts["qzeros"], parts["scales"], 4, group).T


def by_compressed_tensors(config, parts):
    kind, scales = config["format"], parts["weight_scale"]
    settings = {"type": "int" if kind.startswith(("int", "pack")) else "float", "num_bits": 8}
    settings["strategy"] = "tensor" if scales.numel() == 1 else "channel"
    if "weight_packed" in parts:
        settings["num_bits"] = parts["weight_packed"][0].nbytes * 8 // COLUMNS
        settings["strategy"] = "tensor_group" if "nvfp4" in kind else "group"
        settings["group_size"] = COLUMNS // scales.shape[1]
    if "weight_g_idx" in parts:  # Its later releases unpack such a matrix, but have no g_idx.
        codes = unpack_from_int32(parts["weight_packed"], 4, (ROWS, COLUMNS))
        return codes * scales[:, parts["weight_g_idx"]]
    weights = QuantizationArgs(symmetric="weight_zero_point" not in parts, **settings)
    scheme = QuantizationScheme(targets=["Linear"], weights=weights)
    return BaseCompressor.get_value_from_registry(kind).decompress(parts, scheme)["weight"]


def by_modelopt(_, parts):
    matrix = NVFP4QTensor(torch.Size((ROWS, COLUMNS)), torch.float32, parts["weight"])
    return matrix.dequantize(
        scale=parts["weight_scale"], double_scale=parts["weight_scale_2"], block_sizes={-1: 16}
    )


def by_transformers(_, parts):
    """It takes whole tiles only."""
    codes, scales = parts.pop("weight"), parts.popitem()[1]
    if len(scales) < ROWS:
        codes = torch.cat([codes, codes[: -ROWS % 128]])
    return Fp8Dequantize(FineGrainedFP8Config())._dequantize_one(codes, scales, torch.float32)[
        :ROWS
    ]


def by_mlx(config, parts):
    codes, *numbers = (
        mx.array(parts[n].numpy()) for n in ("weight", "scales", "biases") if n in parts
    )
    settings = config | {"bits": codes.shape[1] * 32 // COLUMNS, "dtype": mx.float32}
    return torch.from_numpy(np.array(mx.dequantize(codes, *numbers, **settings)))


PROGRAMS = {
    "gptq": by_gptqmodel,
    "awq": by_autoawq,
    "compressed-tensors": by_compressed_tensors,
    "modelopt": by_modelopt,
    "fp8": by_transformers,
    None: by_mlx,
}


def by_ggml(kind):
    blocks, values = low.sample(kind)
    decoded = np.zeros_like(values)
    decode = getattr(ctypes.CDLL(sys.argv[1]), f"dequantize_row_{kind.lower()}")
    decode(blocks.ctypes, decoded.ctypes, ctypes.c_int64(values.size))
    return decoded


def main():
    digests = {kind: quantised.digest(by_ggml(kind)) for kind in low.IN_GGML}
    for kind, form in quantised.FORMATS.items():
        tensors, values = quantised.sample(kind)
        parts = {ending[1:]: as_torch(part) for ending, part in tensors.items()}
        decoded = PROGRAMS[form.config.get("quant_method")](form.config, parts).float().numpy()
        print(f"{kind}: differs by {np.abs(decoded - values).max():.2g}")
        digests[kind] = quantised.digest(decoded)
    (GOLDEN_FOLDER / "quantised.json").write_text(json.dumps(digests, indent=1) + "\n")


if __name__ == "__main__":
    main()

"""Writes tiny folders in each quantised format, and the same weights as plain floats.

Codes, zeros and scales are drawn, not fitted, so that every bit of them matters.
tests/golden/make_quantised.py has each format's own program decode a matrix, and records a digest
of the result, which test_quantised.py holds the floats here to.
"""

import functools
import hashlib
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from support.models import family_models as families
from support.models import hybrid_models as hybrid
from support.models import tiny_models as tiny

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)
SAMPLE_SHAPE = (160, 384)  # Its last tile of 128 rows is short.


def draw(name, shape, limit):
    return (tiny.hashed(name, 0, math.prod(shape)) % np.uint64(limit)).astype(int).reshape(shape)


def draw_scales(name, shape, size):
    """Of eight bits, which every float type holds."""
    return ((128 + draw(name, shape, 128)) * 2.0 ** round(math.log2(size / 192))).astype(np.float32)


def typed(values, dtype):
    return dtype, tiny.encode(np.ascontiguousarray(values, np.float32), dtype)


def pack(fields, bits):
    """Along the last axis, end to end in 32-bit words."""
    stream = (fields[..., None] >> np.arange(bits) & 1).astype(np.uint8)
    packed = np.packbits(stream.reshape(*fields.shape[:-1], -1), axis=-1, bitorder="little")
    return np.ascontiguousarray(packed).view(np.int32)


def from_e4m3(codes):
    exponents, fractions = codes >> 3 & 15, codes & 7
    sizes = np.where(exponents, (8 + fractions) * 2.0 ** (exponents - 10), fractions / 512)
    return np.where(codes & 128, -sizes, sizes).astype(np.float32)


def spread(tiles, shape, tile):
    return tiles.repeat(tile[0], -2).repeat(tile[1], -1)[..., : shape[-2], : shape[-1]]


# ---- Formats. Each gives a matrix's tensors by their endings, and its values. ----


def integers(name, shape, size, bits, group, symmetric=False):
    """A zero is mostly near the middle code, and 0 now and then."""
    tiles = (*shape[:-1], shape[-1] // (group or shape[-1]))
    middle = 1 << bits - 1
    zeros = (middle + draw(f"{name}/zeros", tiles, 3) - 1) * (draw(f"{name}/rare", tiles, 29) > 0)
    zeros = np.full(tiles, middle) if symmetric else zeros.clip(0, 2 * middle - 1)
    return draw(name, shape, 2 * middle), zeros, draw_scales(f"{name}/scales", tiles, size / middle)


def values_of(codes, zeros, scales, groups=None):
    if groups is None:
        groups = np.arange(codes.shape[-1]) // (codes.shape[-1] // scales.shape[-1])
    return (scales[..., groups] * (codes - zeros[..., groups])).astype(np.float32)


def scattered(name, columns, group):
    """Matrices that have one input have one order, as in a real file, but for the values'."""
    seed = re.sub(r"[qk]_proj|gate_proj|up_proj", "", name)
    return np.argsort(tiny.hashed(seed, 0, columns)).astype(np.int32) // np.int32(group)


def gptq(name, shape, size, bits, group, version=1, act_order=False):
    codes, zeros, scales = integers(name, shape, size, bits, group)
    side = group or shape[1]
    groups = scattered(name, shape[1], side) if act_order else np.arange(shape[1]) // side
    stored = pack(zeros.T, bits)
    if version == 1:
        ones = pack(np.ones_like(zeros.T), bits)
        stored = pack((zeros.T - 1) % 8, bits) if bits == 3 else stored - ones
    tensors = {
        ".qweight": pack(codes, bits).T,
        ".qzeros": stored,
        ".g_idx": groups.astype(np.int32),
    }
    return tensors | {".scales": typed(scales.T, "F16")}, values_of(codes, zeros, scales, groups)


def awq(name, shape, size, group):
    codes, zeros, scales = integers(name, shape, size, 4, group)
    order = np.arange(shape[0]).reshape(-1, 4, 2).transpose(0, 2, 1).ravel()
    tensors = {".qweight": pack(codes[order].T, 4), ".qzeros": pack(zeros[order].T, 4)}
    return tensors | {".scales": typed(scales.T, "F16")}, values_of(codes, zeros, scales)


def packed(name, shape, size, bits, group, symmetric=True, act_order=False):
    codes, zeros, scales = integers(name, shape, size, bits, group, symmetric)
    groups = scattered(name, shape[1], group) if act_order else None
    tensors = {".weight_packed": pack(codes, bits), ".weight_scale": typed(scales, "BF16")}
    tensors[".weight_shape"] = np.array(shape)
    tensors |= {} if symmetric else {".weight_zero_point": pack(zeros.T, bits).T}
    tensors |= {".weight_g_idx": groups} if act_order else {}
    return tensors, values_of(codes, zeros, scales, groups)


def int8(name, shape, size):
    codes, zeros, scales = integers(name, shape, size, 8, None, symmetric=True)
    tensors = {".weight": (codes - 128).astype(np.int8), ".weight_scale": typed(scales, "BF16")}
    return tensors, values_of(codes, zeros, scales)


def mlx(name, shape, size, bits, group):
    """`bits` may be by the last part of a matrix's name, with 6 for those that it leaves out."""
    bits = bits.get(name.split(".")[-1], 6) if isinstance(bits, dict) else bits
    codes, _, scales = integers(name, shape, size, bits, group)
    signs = 1 - 2 * draw(f"{name}/signs", scales.shape, 2).astype(np.float32)
    biases = -signs * draw_scales(f"{name}/biases", scales.shape, size)
    tensors = {".weight": pack(codes, bits).view(np.uint32), ".biases": typed(biases, "BF16")}
    values = values_of(codes, 0 * scales, signs * scales) + biases.repeat(group, -1)
    return tensors | {".scales": typed(signs * scales, "BF16")}, values


def fp8(name, shape, size, tile, ending, dtype="F32", words=False):
    """A `tile` has None for a whole side."""
    sides = [side or whole for side, whole in zip(tile, shape[-2:], strict=True)]
    tiles = (*shape[:-2], *(-(-n // side) for n, side in zip(shape[-2:], sides, strict=True)))
    codes = draw(name, shape, 127) + 128 * draw(f"{name}/signs", shape, 2)
    scales = draw_scales(f"{name}/scales", tiles, size / 200)
    if dtype in ("U8", "F8_E8M0"):
        exponents = round(math.log2(size / 200)) - draw(f"{name}/scales", tiles, 2)
        scales, stored = 2.0**exponents, (dtype, (127 + exponents).astype(np.uint8))
    else:
        stored = typed(scales.reshape(tiles if any(tile) else tiles[:-2] or (1,)), dtype)
    bytes_ = codes.astype(np.uint8)
    tensors = {".weight": bytes_.view(np.uint32) if words else ("F8_E4M3", bytes_), ending: stored}
    return tensors, (from_e4m3(codes) * spread(scales, shape, sides)).astype(np.float32)


def fp4(name, shape, size, group, codes_as, scales_as, factor_ending=None):
    """NVFP4 has groups of 16, and MXFP4 of 32. The two `_as` are an ending and a dtype."""
    codes, tiles = draw(name, shape, 16), (*shape[:-1], shape[-1] // group)
    exponent, tensors = round(math.log2(size / 4)), {}
    if group == 32:
        stored = 127 + exponent - draw(f"{name}/scales", tiles, 2)
        scales = 2.0 ** (stored - 127)
    else:
        stored = 8 * (13 if factor_ending else 7 + exponent) + draw(f"{name}/scales", tiles, 12) - 6
        scales = from_e4m3(stored := stored.clip(1))
    if factor_ending:
        factor = 2.0 ** (exponent - 6) * (1 if "global" in factor_ending else 1.25)
        factor *= 2.0 ** -draw(f"{name}/factor", (*shape[:-2], 1, 1), 2)
        scales = scales * factor
        held = 1 / factor if "global" in factor_ending else factor
        tensors[factor_ending] = typed(held.ravel(), "F32")
        tensors[".input_global_scale" if "global" in factor_ending else ".input_scale"] = typed(
            np.ones(1), "F32"
        )
    view = {"U8": np.uint8, "I8": np.int8, "U32": np.uint32}[codes_as[1]]
    tensors[codes_as[0]] = pack(codes, 4).view(view)
    tensors[scales_as[0]] = (scales_as[1], stored.astype(np.uint8))
    return tensors, (E2M1[codes] * scales.repeat(group, -1)).astype(np.float32)


@dataclass(frozen=True)
class Format:
    config: dict
    run_type: str  # Of most matrices, with --quant none.
    make: Any


def variant(config, run_type, make, *arguments, **options):
    return Format(config, run_type, lambda *matrix: make(*matrix, *arguments, **options))


def with_gptq(bits, group, run_type, **options):
    config = {"quant_method": "gptq", "bits": bits, "group_size": group or -1, "sym": False}
    config["checkpoint_format"] = "gptq_v2" if options.get("version") == 2 else "gptq"
    return variant(config, run_type, gptq, bits, group, **options)


def with_mlx(bits, group, run_type):
    config = {"bits": 6 if isinstance(bits, dict) else bits, "group_size": group}
    return variant(config, run_type, mlx, bits, group)


def compressed(kind):
    return {"quant_method": "compressed-tensors", "format": kind}


def mlx_mode(mode, bits, group):
    return {"mode": mode, "bits": bits, "group_size": group}


FP8 = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
PACKED, FLOATS = compressed("pack-quantized"), compressed("float-quantized")
MLX_CODES, MLX_SCALES = (".weight", "U32"), (".scales", "U8")
E4M3_SCALES, PACKED_BYTES = (".weight_scale", "F8_E4M3"), (".weight_packed", "U8")
# fmt: off
FORMATS = {
    "gptq-4": with_gptq(4, 128, "INT4_128"),
    "gptq-4-v2": with_gptq(4, 32, "INT4_32", version=2),
    "gptq-4-act-order": with_gptq(4, 64, "INT4_64", act_order=True),
    "gptq-2": with_gptq(2, 64, "INT2_64"),
    "gptq-3": with_gptq(3, 128, "INT3_128", act_order=True),
    "gptq-8": with_gptq(8, None, "INT8_128"),
    "gptq-4-16": with_gptq(4, 16, "F32"),
    "awq": variant({"quant_method": "awq", "bits": 4, "version": "gemm"}, "INT4_128", awq, 128),
    "packed-4": variant(PACKED, "Q4_0", packed, 4, 32),
    "packed-4-zeros": variant(PACKED, "INT4_128", packed, 4, 128, symmetric=False),
    "packed-4-act-order": variant(PACKED, "INT4_64", packed, 4, 64, act_order=True),
    "packed-8": variant(PACKED, "Q8_0", packed, 8, 32),
    "int8": variant(compressed("int-quantized"), "INT8_128", int8),
    "mlx-2": with_mlx(2, 128, "INT2_128"),
    "mlx-3": with_mlx(3, 32, "INT3_32"),
    "mlx-8": with_mlx(8, 64, "INT8_64"),
    "mlx-4": with_mlx(4, 64, "INT4_64"),
    "mlx-4-32": with_mlx(4, 32, "Q4_1"),
    "mlx-5-32": with_mlx(5, 32, "Q5_1"),
    "mlx-mixed": with_mlx({"q_proj": 3, "v_proj": 8, "down_proj": 5}, 64, "_64"),
    "mlx-mxfp4": variant(mlx_mode("mxfp4", 4, 32), "MXFP4", fp4, 32, MLX_CODES, MLX_SCALES),
    "mlx-nvfp4": variant(mlx_mode("nvfp4", 4, 16), "NVFP4", fp4, 16, MLX_CODES, MLX_SCALES),
    "mlx-mxfp8": variant(mlx_mode("mxfp8", 8, 32), "F32", fp8, (1, 32), ".scales", "U8", True),
    "fp8-blocks": variant(FP8, "F32", fp8, (128, 128), ".weight_scale_inv"),
    "fp8-ue8m0": variant(FP8, "F32", fp8, (128, 128), ".scale", "F8_E8M0"),
    "fp8-channels": variant(FLOATS, "F32", fp8, (1, None), ".weight_scale", "BF16"),
    "fp8-tensors": variant(FLOATS, "F32", fp8, (None, None), ".weight_scale"),
    "fp4-deepseek": variant(FP8, "MXFP4", fp4, 32, (".weight", "I8"), (".scale", "F8_E8M0")),
    "nvfp4-modelopt": variant({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "NVFP4", fp4, 16,
                              (".weight", "U8"), E4M3_SCALES, ".weight_scale_2"),
    "nvfp4-packed": variant(compressed("nvfp4-pack-quantized"), "NVFP4", fp4, 16, PACKED_BYTES,
                            E4M3_SCALES, ".weight_global_scale"),
    "mxfp4-packed": variant(compressed("mxfp4-pack-quantized"), "MXFP4", fp4, 32, PACKED_BYTES,
                            (".weight_scale", "U8")),
}
# fmt: on


def sample(kind):
    return FORMATS[kind].make("sample", SAMPLE_SHAPE, 0.1)


def digest(values):
    """The same for both zeros."""
    return hashlib.sha256((np.asarray(values, np.float32) + 0.0).tobytes()).hexdigest()[:16]


# ---- Models ----

LLAMA = tiny.make_config(
    "llama", hidden_size=256, intermediate_size=384, num_hidden_layers=1, num_key_value_heads=2
)


@functools.cache
def llama_weights():
    return tiny.make_weights(LLAMA)


def quantise(kind, weights, wanted=r"proj\.weight$"):
    """The tensors of a folder in that format, and the same as floats. MLX also takes the table."""
    tensors, floats = {}, dict(weights)
    wanted += r"|embed_tokens|lm_head|gate\.weight|router\.(proj\.)?weight" * kind.startswith("mlx")
    for name, values in weights.items():
        if not re.search(wanted, name) or values.ndim < 2:
            tensors[name] = values
            continue
        stem = name.removesuffix(".weight")
        parts, floats[name] = FORMATS[kind].make(stem, values.shape, 1.7 * values.std())
        for ending, part in parts.items():
            tensors[stem + (ending if stem != name else ending.removeprefix(".weight"))] = part
    return tensors, floats


def write_quantised(folder, kind, config, tensors, **changes):
    scheme = {"quantization_config": FORMATS[kind].config | changes}
    return families.write_files(folder, config | scheme, tensors)


def write_pair(folder, kind, config=LLAMA, weights=None, **options):
    tensors, floats = quantise(kind, weights or llama_weights(), **options)
    return (
        write_quantised(folder / "quantised", kind, config, tensors),
        families.write_files(folder / "floats", config, floats),
    )


# ---- As mlx-lm converts a model ----


def plain_model(name):
    """The config and weights of a recipe, or of a variant of hybrid_models."""
    if name in families.RECIPES:
        return families.config_of(name), families.make_weights(
            name, families.golden(name)["shapes"]
        )
    config = hybrid.TEXT | hybrid.VARIANTS[name] | {"mtp_num_hidden_layers": 0}
    kind = "Qwen3_5Moe" if "moe" in name else "Qwen3_5"
    config["model_type"] = kind.lower().replace("moe", "_moe") + "_text"
    return config | {"architectures": [f"{kind}ForCausalLM"]}, hybrid.make_weights(config)


def as_mlx(config, weights):
    kind, renamed = config["model_type"], {}
    parts = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}
    for name, values in weights.items():
        if found := re.fullmatch(r"(.*)\.experts\.(\d+)\.(\w+)\.weight", name):
            stack = f"{found[1]}.switch_mlp.{parts.get(found[3], found[3])}.weight"
            renamed.setdefault(stack, {})[int(found[2])] = values
        elif found := re.fullmatch(r"(.*\.experts)\.(gate_up|down)_proj(_bias)?", name):
            module, ending = found[1], "bias" if found[3] else "weight"
            if kind == "gpt_oss":
                values = values if found[3] else values.swapaxes(1, 2)
                halves = values[:, 0::2], values[:, 1::2]
            else:
                module, halves = f"{module}.switch_glu", np.split(values, 2, axis=1)
            pieces = (
                zip(("gate", "up"), halves, strict=True) if "up" in found[2] else [("down", values)]
            )
            renamed |= {f"{module}.{part}_proj.{ending}": piece for part, piece in pieces}
        elif "conv1d" in name:
            renamed[name] = values.swapaxes(1, 2)
        else:
            is_from_zero = "qwen3_5" in kind and "norm" in name and "linear_attn" not in name
            renamed[name] = values + np.float32(is_from_zero)
    return {
        name: np.stack([v[i] for i in sorted(v)]) if isinstance(v, dict) else v
        for name, v in renamed.items()
    }

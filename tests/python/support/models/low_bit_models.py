"""Writes tiny GGUF files in the ternary, one-bit, NVFP4 and FP8 types, and rotated models as
PrismML's Bonsai are."""

import numpy as np

from support.models import family_models as families
from support.models import hybrid_models as hybrid
from support.models import quantised_models as quantised
from support.models import tiny_models as tiny
from support.models.quantised_models import LLAMA, draw, draw_scales

# A type's number and its block's values. "early" is Q2_0 as the first Bonsai files have it.
KINDS = {
    "Q1_0": (41, 128),
    "Q2_0": (42, 64),
    "early": (42, 128),
    "PQ2_0": (142, 128),
    "PTQ1_0": (143, 128),
    "TQ1_0": (34, 256),
    "TQ2_0": (35, 256),
    "NVFP4": (40, 64),
    "F8_E4M3": (43, 1),
}
IN_GGML = ["Q1_0", "Q2_0", "TQ1_0", "TQ2_0", "NVFP4", "F8_E4M3"]


def as_fractions(digits, width, count):
    """`width` bytes, each a fraction of 256 with `count` digits in base three."""
    numbers = (digits.reshape(-1, count, width) * 3 ** np.arange(4, 4 - count, -1)[:, None]).sum(1)
    return (numbers * 256 + 242) // 243


def ternary_blocks(kind, codes, scales):
    halves, unit = scales.astype(np.float16).view(np.uint8), codes.shape[1] // 64
    if kind == "TQ2_0":
        parts = [quantised.pack(codes.reshape(-1, 2, 4, 32).swapaxes(2, 3).reshape(-1, 256), 2)]
        return np.hstack([parts[0].view(np.uint8), halves])
    if kind in ("TQ1_0", "PTQ1_0"):
        pieces = np.split(codes, [40 * unit, 60 * unit], axis=1)
        parts = list(map(as_fractions, pieces, (8 * unit, 4 * unit, unit), (5, 5, 4)))
        return np.hstack([*parts, halves]).astype(np.uint8)
    packed = quantised.pack(codes // 2, 1) if kind == "Q1_0" else quantised.pack(codes, 2)
    return np.hstack([halves, packed.view(np.uint8)])


def matrix(kind, name, shape, size):
    """Its blocks, its values, and the scale that goes in a tensor of its own."""
    block = KINDS[kind][1]
    factor = (size / 200 * 2.0 ** draw(name, (*shape[:-2], 1, 1), 2)).astype(np.float32)
    if kind == "F8_E4M3":
        codes = draw(name, shape, 127) + 128 * draw(f"{name}/signs", shape, 2)
        return codes.astype(np.uint8), quantised.from_e4m3(codes) * factor, factor
    count = np.prod(shape) // block
    if kind == "NVFP4":
        codes, scales = (
            draw(name, (count, 4, 2, 8), 16),
            88 + draw(f"{name}/scales", (count, 4), 16),
        )
        blocks = np.hstack([scales, (codes[:, :, 0] | codes[:, :, 1] << 4).reshape(-1, 32)])
        values = quantised.E2M1[codes] * quantised.from_e4m3(scales)[..., None, None]
        return blocks.astype(np.uint8), values.reshape(shape) * factor, factor
    codes = 2 * draw(name, (count, block), 2) if kind == "Q1_0" else draw(name, (count, block), 3)
    scales = draw_scales(f"{name}/scales", (count, 1), size / 1.5)
    values = ((codes - 1) * scales).astype(np.float32).reshape(shape)
    return ternary_blocks(kind, codes, scales), values, None


def sample(kind):
    """Blocks, and their values with no further scale."""
    blocks, values, factor = matrix(kind, "sample", (8, 512), 200)
    return np.ascontiguousarray(blocks), values if factor is None else values / factor


def recode(kind, plain):
    """Every matrix that can be is in that type. Gives the tensors, and the same as floats."""
    tensors, floats = dict(plain), dict(plain)
    has_scale = kind in ("NVFP4", "F8_E4M3")
    for name, values in plain.items():
        is_matrix = values.ndim > 1 and name.endswith(".weight") and "gate_inp" not in name
        if not is_matrix or values.shape[-1] % KINDS[kind][1] or has_scale and "embd" in name:
            continue
        blocks, floats[name], factor = matrix(kind, name, values.shape, 1.7 * values.std())
        tensors[name] = (KINDS[kind][0], values.shape, blocks)
        if has_scale:
            stem = name.removesuffix(".weight")
            tensors[f"{stem}.scale"] = factor.ravel() * plain.get(f"{stem}.scale", np.float32(1))
            tensors[f"{stem}.input_scale"] = 3 * factor.ravel()
    return tensors, floats


def write_pair(folder, kind, recipe=None, **changes):
    """Of a recipe, or of a Llama. `changes` replace tensors in the first file."""
    if recipe:
        pair = recode(kind, families.gguf_tensors(recipe))
        metadata = families.gguf_metadata(recipe) | tiny.gguf_tokenizer(len(tiny.TOKENS))
    else:
        pair, metadata = recode(kind, tiny.gguf_tensors(LLAMA, 0)), tiny.gguf_metadata(LLAMA)
    return (
        tiny.write_gguf_file(folder / "blocks.gguf", dict(metadata), pair[0] | changes, "F32"),
        tiny.write_gguf_file(folder / "floats.gguf", dict(metadata), pair[1], "F32"),
    )


# ---- Rotations ----

BLOCK = 32
ROTATED = ("_proj.weight", "_qkv.weight", "_z.weight", "lm_head.weight", "embed_tokens.weight")


def signs_for(width):
    return (1 - 2 * draw("signs", (width,), 2)).tolist()


def rotate(values, signs):
    hadamard = np.ones((1, 1))
    while len(hadamard) < BLOCK:
        hadamard = np.kron([[1, 1], [1, -1]], hadamard) / np.sqrt(2)
    return ((values * signs).reshape(-1, BLOCK) @ hadamard).reshape(values.shape).astype(np.float32)


def write_rotated(folder, variant="qwen35", *, sign_mode="explicit", listed=ROTATED, **changes):
    """A model of hybrid_models, whose logits do not change. `changes` are to the manifest."""
    hybrid.write_folder(folder, variant, whole=False)
    config = hybrid.TEXT | hybrid.VARIANTS[variant]
    weights, signs, records = hybrid.make_weights(config), {}, []
    for name in [name for name in weights if name.endswith(listed)]:
        width = weights[name].shape[-1]
        signs[width] = signs_for(width) if sign_mode == "explicit" else 1
        weights[name] = rotate(weights[name], signs[width])
        role = "inverse-after-lookup" if "embed" in name else "fold-before-matmul"
        records.append({"name": name, "axis": -1, "role": role})
    is_tied = config["tie_word_embeddings"] and "embed_tokens.weight" in listed
    manifest = {
        "schema_version": 3 if is_tied else 2,
        "kind": "hadamard-weight-fold",
        "status": "requires-matching-runtime",
        "tied_output": is_tied,
        "transform": {
            "name": "normalized-signed-sylvester-walsh-hadamard",
            "block_size": BLOCK,
            "sign_mode": sign_mode,
        },
        "signs": signs,
        "tensors": records,
    }
    tiny.write_safetensors(folder / "model.safetensors", weights)
    tiny.write_json(folder / "hadamard_packing.json", manifest | changes)
    return folder

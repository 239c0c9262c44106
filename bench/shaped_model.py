#!/usr/bin/env python3
"""Writes a GGUF with a published model's shapes and block types, and seeded random weights.

Speed and memory depend on nothing else, so such a file stands in for the model in a benchmark. Its
text is noise. With no path, it prints the model's sizes. Needs numpy and gguf.
"""

import argparse
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import gguf
import numpy as np

Kind = gguf.GGMLQuantizationType
DELTA_KEY_HEADS, DELTA_SIZE, DELTA_TAPS = 16, 128, 4
CONVOLUTION_TAPS = 3
MAMBA_HEAD_SIZE, MAMBA_STATE_SIZE, MAMBA_TAPS = 64, 128, 4
# The gguf package does not know all of these: each one's number, and its block's values and bytes.
LOW_BITS = {
    "Q1_0": (41, 128, 18),
    "Q2_0": (42, 64, 18),
    "PQ2_0": (142, 128, 34),
    "PTQ1_0": (143, 128, 28),
    "TQ1_0": (34, 256, 54),
    "TQ2_0": (35, 256, 66),
}
BLOCKS: dict[int, tuple[int, int]] = {**gguf.GGML_QUANT_SIZES} | {
    number: (values, size) for number, values, size in LOW_BITS.values()
}
PATTERN_BYTES = 16 << 20  # A larger tensor repeats itself.


@dataclass(frozen=True)
class Latent:
    """Latent attention. The first layer is then dense, and the others have a shared expert."""

    rank: int
    query_rank: int
    turned: int
    dense_hidden: int


@dataclass(frozen=True)
class Shape:
    architecture: str
    quant: str
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    tied: bool = False
    experts: int = 0
    chosen: int = 0
    window: int = 0
    full_every: int = 1
    latent: Latent | None = None
    delta_heads: int = 0  # With these, the layers that are not full are gated delta nets.
    attending: tuple[int, ...] = ()  # If any are listed, the other layers are short convolutions...
    mamba_heads: int = 0  # ...or with these, Mamba-2.
    rotation: int = 0  # The size of the blocks that its matrices are rotated in, as Bonsai's are.

    @property
    def kind(self) -> int:
        name = self.quant.removesuffix("_M")
        return LOW_BITS[name][0] if name in LOW_BITS else Kind.__members__[name]

    def convolves(self, layer: int) -> bool:
        return bool(self.attending) and layer not in self.attending

    def slides(self, layer: int) -> bool:
        return (layer + 1) % self.full_every != 0


SHAPES = {
    "gemma3-1b": Shape("gemma3", "Q4_0", 26, 1152, 6912, 4, 1, 256, 262144, True, 0, 0, 512, 6),
    "gemma3-4b": Shape("gemma3", "Q4_0", 34, 2560, 10240, 8, 4, 256, 262144, True, 0, 0, 1024, 6),
    "qwen3-8b": Shape("qwen3", "Q4_K_M", 36, 4096, 12288, 32, 8, 128, 151936),
    "qwen3.5-0.8b": Shape(
        "qwen35", "Q4_K_M", 24, 1024, 3584, 8, 2, 256, 248320, True, full_every=4, delta_heads=16
    ),
    "qwen3.5-4b": Shape(
        "qwen35", "Q4_K_M", 32, 2560, 9216, 16, 4, 256, 248320, True, full_every=4, delta_heads=32
    ),
    "lfm2-1.2b": Shape(
        "lfm2", "Q4_K_M", 16, 2048, 8192, 32, 8, 64, 65536, True, attending=(2, 5, 8, 10, 12, 14)
    ),
    "granite-4.0-h-1b": replace(
        Shape("granitehybrid", "Q4_K_M", 40, 1536, 4096, 12, 4, 128, 100352, True),
        attending=(5, 15, 25, 35),
        mamba_heads=48,
    ),
    "gpt-oss-20b": Shape(
        "gpt-oss", "MXFP4", 24, 2880, 2880, 64, 8, 64, 201088, False, 32, 4, 128, 2
    ),
    "qwen3-30b-a3b": Shape("qwen3moe", "Q4_K_M", 48, 2048, 768, 32, 4, 128, 151936, False, 128, 8),
    "glm-4.7-flash": replace(
        Shape("deepseek2", "Q4_K_M", 47, 2048, 1536, 20, 1, 256, 154880, False, 64, 4),
        latent=Latent(512, 768, 64, 10240),
    ),
}
SHAPES["bonsai2-4b"] = replace(SHAPES["qwen3.5-4b"], quant="Q2_0", rotation=512)

# Where a block has F16 numbers, and their values for weights with a deviation of about 1.
SCALES: dict[int, dict[int, float]] = {
    Kind.Q4_0: {0: 0.22},
    Kind.Q5_0: {0: 0.108},
    Kind.Q8_0: {0: 0.0135},
    Kind.Q4_K: {0: 0.004, 2: 0.03},
    Kind.Q6_K: {208: 0.00073},
} | {number: {size - 2 if "TQ" in name else 0: 1} for name, (number, _, size) in LOW_BITS.items()}


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    kind: int = Kind.F32
    gain: float = 1  # Of a matrix's output over its input.

    @property
    def byte_shape(self) -> tuple[int, ...]:
        values, size = BLOCKS[self.kind]
        return (*self.shape[:-1], self.shape[-1] // values * size)


def delta_tensors(shape: Shape, usual: int, sensitive: int) -> Iterator[Tensor]:
    values = shape.delta_heads * DELTA_SIZE
    channels = 2 * DELTA_KEY_HEADS * DELTA_SIZE + values
    if shape.rotation:
        yield Tensor("attn_qkv.weight", (channels, shape.width), usual)
        yield Tensor("attn_gate.weight", (values, shape.width), usual)
    else:
        yield Tensor("attn_qkv_gate.weight", (channels + values, shape.width), sensitive)
    yield Tensor("ssm_beta_alpha.weight", (2 * shape.delta_heads, shape.width), Kind.Q8_0)
    yield Tensor("ssm_conv1d.weight", (channels, DELTA_TAPS))
    yield Tensor("ssm_dt.bias", (shape.delta_heads,))
    yield Tensor("ssm_a", (shape.delta_heads,))
    yield Tensor("ssm_norm.weight", (DELTA_SIZE,))
    yield Tensor("ssm_out.weight", (shape.width, values), usual, 0.1)


def convolution_tensors(shape: Shape, usual: int) -> Iterator[Tensor]:
    yield Tensor("shortconv.in_proj.weight", (3 * shape.width, shape.width), usual)
    yield Tensor("shortconv.conv.weight", (shape.width, CONVOLUTION_TAPS))
    yield Tensor("shortconv.out_proj.weight", (shape.width, shape.width), usual, 0.1)


def mamba_tensors(shape: Shape, usual: int) -> Iterator[Tensor]:
    heads = shape.mamba_heads
    inner = heads * MAMBA_HEAD_SIZE
    channels = inner + 2 * MAMBA_STATE_SIZE
    yield Tensor("ssm_in.weight", (inner + channels + heads, shape.width), usual)
    yield Tensor("ssm_conv1d.weight", (channels, MAMBA_TAPS))
    yield Tensor("ssm_conv1d.bias", (channels,))
    yield Tensor("ssm_dt.bias", (heads,))
    yield Tensor("ssm_a", (heads, 1))
    yield Tensor("ssm_d", (heads, 1))
    yield Tensor("ssm_norm.weight", (1, inner))
    yield Tensor("ssm_out.weight", (shape.width, inner), usual, 0.1)


def add_mamba_settings(writer: gguf.GGUFWriter, shape: Shape) -> None:
    writer.add_ssm_conv_kernel(MAMBA_TAPS)
    writer.add_ssm_state_size(MAMBA_STATE_SIZE)
    writer.add_ssm_group_count(1)
    writer.add_ssm_time_step_rank(shape.mamba_heads)
    writer.add_ssm_inner_size(shape.mamba_heads * MAMBA_HEAD_SIZE)
    writer.add_rope_scaling_finetuned(False)  # Granite's way to say that it has no RoPE.


def layer_tensors(shape: Shape, layer: int) -> Iterator[Tensor]:
    """What goes back to the stream is small, so that tokens stay distinct and spread over the
    experts."""
    width, hidden, is_oss = shape.width, shape.hidden, shape.architecture == "gpt-oss"
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    usual = shape.kind
    # Q4_K_M keeps two matrices at six bits in half of the layers.
    sensitive = Kind.Q6_K if shape.quant == "Q4_K_M" and layer % 2 == 0 else usual
    attention = Kind.Q8_0 if is_oss else usual
    stack, ending = ((shape.experts,), "_exps") if shape.experts else ((), "")
    is_hybrid = shape.delta_heads > 0
    attends = not (is_hybrid and shape.slides(layer)) and not shape.convolves(layer)
    attention_matrices = [
        Tensor("attn_q", (2 * queries if is_hybrid else queries, width), attention),
        Tensor("attn_k", (keys, width), attention),
        Tensor("attn_v", (keys, width), attention if is_oss else sensitive),
        Tensor("attn_output", (width, queries), attention, 0.1),
    ]
    for matrix in (
        *(attention_matrices if attends else []),
        *([Tensor("ffn_gate_inp", (shape.experts, width))] if shape.experts else []),
        Tensor(f"ffn_gate{ending}", (*stack, hidden, width), usual),
        Tensor(f"ffn_up{ending}", (*stack, hidden, width), usual),
        Tensor(f"ffn_down{ending}", (*stack, width, hidden), sensitive, 0.1),
    ):
        yield replace(matrix, name=f"{matrix.name}.weight")
        if is_oss:
            yield Tensor(f"{matrix.name}.bias", matrix.shape[:-1], gain=0.1)
    norms = ["attn_norm", "post_attention_norm" if is_oss or is_hybrid else "ffn_norm"]
    norms += ["post_attention_norm", "post_ffw_norm"] if shape.architecture == "gemma3" else []
    yield from (Tensor(f"{name}.weight", (width,)) for name in norms)
    if is_oss:
        yield Tensor("attn_sinks.weight", (shape.heads,))
    elif shape.mamba_heads:
        yield from [] if attends else mamba_tensors(shape, usual)
    elif attends:
        yield from (Tensor(f"attn_{part}_norm.weight", (shape.head_size,)) for part in "qk")
    elif shape.convolves(layer):
        yield from convolution_tensors(shape, usual)
    else:
        yield from delta_tensors(shape, usual, sensitive)


def latent_layer_tensors(shape: Shape, latent: Latent, layer: int) -> Iterator[Tensor]:
    """The keys' matrices are too narrow for Q4_K, so a quantiser falls back on Q5_0."""
    width, heads, size = shape.width, shape.heads, shape.head_size
    yield Tensor("attn_q_a.weight", (latent.query_rank, width), Kind.Q4_K)
    yield Tensor("attn_q_b.weight", (heads * size, latent.query_rank), Kind.Q4_K)
    yield Tensor("attn_kv_a_mqa.weight", (latent.rank + latent.turned, width), Kind.Q4_K)
    yield Tensor("attn_k_b.weight", (heads, latent.rank, size - latent.turned), Kind.Q5_0)
    yield Tensor("attn_v_b.weight", (heads, size, latent.rank), Kind.Q4_K)
    yield Tensor("attn_output.weight", (width, heads * size), Kind.Q4_K, 0.1)
    norms = {"attn": width, "ffn": width, "attn_q_a": latent.query_rank, "attn_kv_a": latent.rank}
    yield from (Tensor(f"{name}_norm.weight", (count,)) for name, count in norms.items())
    blocks: dict[str, tuple[int, ...]] = {"": (latent.dense_hidden,)}
    if layer > 0:
        blocks = {"_exps": (shape.experts, shape.hidden), "_shexp": (shape.hidden,)}
        yield Tensor("ffn_gate_inp.weight", (shape.experts, width))
        yield Tensor("exp_probs_b.bias", (shape.experts,), gain=0.1)
    down = Kind.Q6_K if layer % 2 == 0 else Kind.Q4_K
    for ending, (*stack, hidden) in blocks.items():
        yield Tensor(f"ffn_gate{ending}.weight", (*stack, hidden, width), Kind.Q4_K)
        yield Tensor(f"ffn_up{ending}.weight", (*stack, hidden, width), Kind.Q4_K)
        yield Tensor(f"ffn_down{ending}.weight", (*stack, width, hidden), down, 0.1)


def add_latent_settings(writer: gguf.GGUFWriter, shape: Shape, latent: Latent) -> None:
    writer.add_key_length(latent.rank + latent.turned)
    writer.add_value_length(latent.rank)
    writer.add_key_length_mla(shape.head_size)
    writer.add_value_length_mla(shape.head_size)
    writer.add_kv_lora_rank(latent.rank)
    writer.add_q_lora_rank(latent.query_rank)
    writer.add_rope_dimension_count(latent.turned)
    writer.add_leading_dense_block_count(1)
    writer.add_expert_shared_count(1)
    writer.add_expert_gating_func(gguf.ExpertGatingFuncType.SIGMOID)
    writer.add_expert_weights_norm(True)
    writer.add_expert_weights_scale(1.8)


def tensors(shape: Shape) -> Iterator[Tensor]:
    table = (shape.vocabulary, shape.width)
    head: int = Kind.Q6_K if shape.width % 256 == 0 else Kind.Q8_0
    embedding = head if shape.tied or head == Kind.Q8_0 else Kind.Q4_K
    if shape.quant in LOW_BITS:
        embedding = head = shape.kind
    yield Tensor("token_embd.weight", table, embedding, math.sqrt(shape.width))
    final_norm = "token_embd_norm" if shape.architecture == "lfm2" else "output_norm"
    yield Tensor(f"{final_norm}.weight", (shape.width,))
    if not shape.tied:
        yield Tensor("output.weight", table, head)
    for layer in range(shape.layers):
        for tensor in (
            latent_layer_tensors(shape, shape.latent, layer)
            if shape.latent
            else layer_tensors(shape, layer)
        ):
            yield replace(tensor, name=f"blk.{layer}.{tensor.name}")


def fill(tensor: Tensor, chance: np.random.Generator) -> np.ndarray:
    deviation = tensor.gain / math.sqrt(tensor.shape[-1])
    if tensor.kind == Kind.F32:
        values = chance.normal("norm" in tensor.name, deviation, tensor.shape)
        if tensor.name.endswith("ssm_a"):  # Rates of decay.
            values = -np.abs(values)
        return values.astype(np.float32).view(np.uint8)
    block_bytes = BLOCKS[tensor.kind][1]
    count = min(math.prod(tensor.byte_shape), PATTERN_BYTES) // block_bytes
    blocks = chance.integers(0, 256, (count, block_bytes), np.uint8)
    if tensor.kind == Kind.MXFP4:
        blocks[:, 0] = 127 + round(math.log2(deviation / 3))
    signs = chance.choice([-1, 1], (count, 1))
    for at, scale in SCALES.get(tensor.kind, {}).items():
        blocks[:, at : at + 2] = (signs * scale * deviation).astype(np.float16).view(np.uint8)
    return np.resize(blocks, tensor.byte_shape)


def add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    hidden = [*range(33), *range(127, 161), 173]
    tokens = [chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)]
    tokens += ["ab", *(f"w{index}" for index in range(258, size)), "<|endoftext|>"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([1] * (size - 1) + [3])
    writer.add_token_merges(["a b"])
    writer.add_bos_token_id(size - 1)
    writer.add_eos_token_id(size - 1)


def add_rotation(writer: gguf.GGUFWriter, shape: Shape) -> None:
    rotated = [tensor for tensor in tensors(shape) if tensor.kind == shape.kind]
    widths = sorted({tensor.shape[-1] for tensor in rotated})
    settings: dict[str, object] = {
        "version": 2 if shape.tied else 1,
        "tied_output": shape.tied,
        "block_size": shape.rotation,
        "transform": "normalized-sylvester-walsh-hadamard",
        "axis": "input-last-dimension",
        "gdn_v_grouped": True,
        "sign_mode": "explicit",
        "sign_widths": widths,
        "sign_values": np.random.default_rng(0).choice([-1, 1], sum(widths)).tolist(),
        "weight_names": [tensor.name for tensor in rotated if tensor.name != "token_embd.weight"],
        "inverse_weight_names": ["token_embd.weight"],
    }
    for key, value in settings.items():
        kind = (
            gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        )
        writer.add_key_value(f"prism.hadamard.{key}", value, kind)


def write(shape: Shape, path: Path) -> None:
    writer = gguf.GGUFWriter(path, shape.architecture)
    writer.add_context_length(32768)
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.latent.dense_hidden if shape.latent else shape.hidden)
    writer.add_head_count(shape.heads)
    kv_heads = [0 if shape.convolves(i) else shape.kv_heads for i in range(shape.layers)]
    writer.add_head_count_kv(kv_heads if shape.attending else shape.kv_heads)
    if shape.latent:
        add_latent_settings(writer, shape, shape.latent)
    else:
        writer.add_key_length(shape.head_size)
        writer.add_value_length(shape.head_size)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e6)
    if shape.window:
        writer.add_sliding_window(shape.window)
    if shape.mamba_heads:
        add_mamba_settings(writer, shape)
    elif shape.attending:
        writer.add_shortconv_l_cache(CONVOLUTION_TAPS)
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.chosen)
        writer.add_expert_feed_forward_length(shape.hidden)
    if shape.delta_heads:
        writer.add_full_attention_interval(shape.full_every)
        writer.add_ssm_conv_kernel(DELTA_TAPS)
        writer.add_ssm_state_size(DELTA_SIZE)
        writer.add_ssm_group_count(DELTA_KEY_HEADS)
        writer.add_ssm_time_step_rank(shape.delta_heads)
        writer.add_ssm_inner_size(shape.delta_heads * DELTA_SIZE)
        writer.add_rope_dimension_count(shape.head_size // 4)
        writer.add_rope_dimension_sections([11, 11, 10, 0])
    if shape.rotation:
        add_rotation(writer, shape)
    add_vocabulary(writer, shape.vocabulary)
    for tensor in tensors(shape):
        size = math.prod(tensor.byte_shape)
        kind = cast(Kind, tensor.kind)
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.int8), size, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    chance = np.random.default_rng(0)
    for tensor in tensors(shape):
        writer.write_tensor_data(fill(tensor, chance))
    writer.close()


def describe(shape: Shape, context: int) -> str:
    sizes = {tensor.name: math.prod(tensor.byte_shape) for tensor in tensors(shape)}
    parameters = sum(math.prod(tensor.shape) for tensor in tensors(shape))
    read = sum(
        size * shape.chosen / shape.experts if "_exps" in name else size
        for name, size in sizes.items()
        if shape.tied or name != "token_embd.weight"
    )
    attending = shape.layers // shape.full_every if shape.delta_heads else shape.layers
    attending -= sum(map(shape.convolves, range(shape.layers)))
    kv_bytes = attending * context * shape.kv_heads * shape.head_size * 4
    if shape.latent:
        kv_bytes = attending * context * (shape.latent.rank + shape.latent.turned) * 2
    whole, part, kv = (f"{size / 2**30:.2f} GiB" for size in (sum(sizes.values()), read, kv_bytes))
    return (
        f"{parameters / 1e9:.2f} B parameters in {shape.quant}: {whole}, of which a token reads"
        f" {part}; F16 keys and values of {context} tokens in every layer: {kv}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("path", type=Path, nargs="?")
    parser.add_argument("--layers", type=int, help="fewer than the model has, for a smaller file")
    parser.add_argument("--quant", choices=LOW_BITS, help="for every matrix, in place of its own")
    parser.add_argument("--context", type=int, default=8192, help="[%(default)s]")
    arguments = parser.parse_args()
    shape = SHAPES[arguments.shape]
    shape = replace(
        shape, layers=arguments.layers or shape.layers, quant=arguments.quant or shape.quant
    )
    print(describe(shape, arguments.context))
    if arguments.path:
        write(shape, arguments.path)


if __name__ == "__main__":
    main()

import numpy as np

from support.models.recipes import DECODER, FULL

LINEAR = "linear_attention"
SIZES = [101, 103, 107, 109]  # The primes from ngram_vocab_size_base on.
HASHES = {
    "layer_multipliers": [8_796_093_022_151, 35_184_372_088_777, 1_099_511_627_689],
    "vocab_sizes": SIZES,
    "offsets": np.cumsum([0, *SIZES[:-1]]),
}


def adjust(name, values):
    """Gains are stored less one, and rates as logarithms: these give memories of many tokens."""
    for ending, numbers in HASHES.items():
        if name.endswith(ending):
            return np.array(numbers, np.int64)
    if "A_log" in name:
        return 4 * values - 6
    if "input_mix" in name or "inject" in name:  # Their inputs are divided among the streams.
        return 2 * values
    return values - 1 if "norm" in name and "linear_attn" not in name else values


QWEN4 = DECODER | {
    "layer_types": [LINEAR, FULL],
    "head_dim": 32,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 500.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
    },
    "linear_conv_kernel_dim": 4,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "hc_count": 3,
    "hc_lowrank": 32,
    "indexer_n_heads": 6,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 16,
    "indexer_budget": 24,
    "indexer_compress_ratio": 4,
    "adjust": adjust,
}

RECIPES = {
    "qwen4": QWEN4
    | {
        "architectures": ["Qwen4ForCausalLM"],
        "model_type": "qwen4_text",
        "indexer_compress_ratio": 8,
        "converter": None,
    },
    "qwen4-exp": QWEN4
    | {
        "architectures": ["Qwen4ExpForCausalLM"],
        "model_type": "qwen4_exp_text",
        "output_gate_type": "sigmoid",
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "shared_expert_intermediate_size": 32,
        "eos_token_id": 250,  # In the tokens that are compared, it cuts the n-grams of a few rows.
        "ple_layer_ids": [1],
        "ple_embed_dim": 128,
        "ple_conv_kernel_size": 4,
        "ngram_size": 3,
        "heads_per_ngram": 2,
        "ngram_vocab_size_base": SIZES[0],
        "make_ngram_vocab_size_divisible_by": 8,
        "split_ngram_parts": 3,
        "mtp_num_hidden_layers": 1,  # The converter insists on a head, but not on its tensors.
        "slips": [{"indexer_budget": 28}, {"output_gate_type": "silu"}],
    },
}

import numpy as np

from support.models.recipes import DECODER

FP4_LEVELS = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
FP4_EXPONENT = -4


def fp4_codes(values):
    sizes = np.abs(np.abs(values)[..., None] - FP4_LEVELS * 2.0**FP4_EXPONENT).argmin(axis=-1)
    return (sizes | (values < 0) << 3).astype(np.uint8)


def adjust(name, values):
    """The routed experts are published in FP4, so theirs are values that it holds."""
    if "tid2eid" in name:
        first = np.arange(len(values)) * 7 // 3
        return np.stack([first, first + 1 + first // 4 % 3], axis=1) % 4
    if ".experts." in name:
        return np.copysign(FP4_LEVELS[fp4_codes(values) & 7] * 2.0**FP4_EXPONENT, values)
    return 4 * values if ".ape" in name or "attn_sink" in name else values


RECIPES = {
    "deepseek4": DECODER
    | {
        "architectures": ["DeepseekV4ForCausalLM"],
        "model_type": "deepseek_v4",
        "num_hidden_layers": 3,
        "num_key_value_heads": 1,
        "head_dim": 64,
        "qk_rope_head_dim": 16,
        "q_lora_rank": 32,
        "o_groups": 2,
        "o_lora_rank": 32,
        "sliding_window": 40,
        "compress_ratios": [4, 128, 0],
        "rope_theta": 500.0,
        "compress_rope_theta": 2000.0,
        "rope_scaling": {"type": "yarn", "factor": 64.0, "original_max_position_embeddings": 64},
        "index_n_heads": 16,
        "index_head_dim": 32,
        "index_topk": 6,
        "hc_mult": 4,
        "hc_sinkhorn_iters": 3,
        "hc_eps": 1e-3,
        "num_hash_layers": 1,
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "n_shared_experts": 1,
        "moe_intermediate_size": 32,
        "scoring_func": "sqrtsoftplus",
        "norm_topk_prob": True,
        "routed_scaling_factor": 1.5,
        "swiglu_limit": 1.5,
        "adjust": adjust,
        "converter": None,  # It takes only the published layout; see test_deepseek4.py.
        "slips": [
            {"index_topk": 7},
            {"sliding_window": 39},
            {"swiglu_limit": 2.0},
            {"hc_sinkhorn_iters": 1},
        ],
    },
}
del RECIPES["deepseek4"]["intermediate_size"]

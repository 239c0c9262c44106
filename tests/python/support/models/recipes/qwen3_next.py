from support.models.recipes import DECODER


def adjust(name, values):
    """Gains are stored less one, and rates as logarithms: these give memories of many tokens."""
    if "A_log" in name:
        return 4 * values - 6
    return values - 1 if "norm" in name and "linear_attn" not in name else values


RECIPES = {
    "qwen3-next": DECODER
    | {
        "architectures": ["Qwen3NextForCausalLM"],
        "model_type": "qwen3_next",
        "full_attention_interval": 2,
        "head_dim": 32,
        "rope_theta": 500.0,
        "partial_rotary_factor": 0.25,
        "linear_conv_kernel_dim": 4,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 6,
        "linear_key_head_dim": 24,
        "linear_value_head_dim": 16,
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "shared_expert_intermediate_size": 32,
        "adjust": adjust,
        "mtp_num_hidden_layers": 1,  # The converter insists on a head, but not on its tensors.
        "slips": [{"norm_topk_prob": False}],
    },
}

from support.models import tiny_models as tiny
from support.models.recipes import COMMON, DECODER

LATENT = DECODER | {
    "num_key_value_heads": 4,
    "kv_lora_rank": 64,
    "q_lora_rank": 32,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 8,
    "v_head_dim": 24,
    "first_k_dense_replace": 1,
    "n_routed_experts": 6,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "routed_scaling_factor": 1.8,
    "rope_theta": 500.0,
}
YARN = tiny.YARN | {"factor": 64.0, "mscale": 0.7, "mscale_all_dim": 0.7}

GLM5_TEXT = {key: value for key, value in LATENT.items() if key != "rope_theta"} | {
    "model_type": "glm5_next_text",
    "layer_types": ["linear_attention", "deepseek_sparse_attention"],
    "mlp_layer_types": ["dense", "sparse"],
    "linear_attn_config": {
        "num_heads": 4,
        "head_dim": 16,
        "short_conv_kernel_size": 3,
        "gate_lower_bound": -3.0,
    },
    "qk_rope_head_dim": 0,
    "mla_use_nope": True,
    "index_n_heads": 16,
    "index_head_dim": 16,
    "index_topk": 24,
    "index_kpool": 4,
    "hc_mult": 4,
    "hc_eps": 1e-6,
    "hc_sinkhorn_iters": 20,
    "swiglu_limit": 1.5,
    "norm_topk_prob": True,
}


def with_long_memories(name, values):
    return values - 1.5 if "dt_bias" in name else values


RECIPES = {
    "glm5": {
        "architectures": ["Glm5NextForConditionalGeneration"],
        "model_type": "glm5_next",
        "eos_token_id": COMMON["eos_token_id"],
        "text_config": GLM5_TEXT,
        "vision_config": {
            "depth": 0,
            "hidden_size": 8,
            "num_heads": 1,
            "patch_size": 2,
            "out_hidden_size": 8,
            "projection_intermediate_size": 8,
        },
        "seed": 2,  # No two groups nearly tie for an indexer's last place.
        "adjust": with_long_memories,
        "slips": [
            {"text_config": GLM5_TEXT | change}
            for change in ({"index_topk": 28}, {"swiglu_limit": 2.0}, {"hc_sinkhorn_iters": 1})
        ],
    },
    "deepseek-v2": LATENT
    | {
        "architectures": ["DeepseekV2ForCausalLM"],
        "model_type": "deepseek_v2",
        "q_lora_rank": None,
        "n_shared_experts": 2,
        "norm_topk_prob": False,
        "topk_method": "greedy",
        "rope_scaling": YARN,
    },
    "deepseek-v3": LATENT
    | {
        "architectures": ["DeepseekV3ForCausalLM"],
        "model_type": "deepseek_v3",
        "attention_bias": True,
        "norm_topk_prob": True,
        "n_group": 2,
        "topk_group": 1,
        "rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0},
        "slips": [{"rope_interleave": False}, {"rope_scaling": YARN}, {"n_group": 1}],
    },
    "glm4-moe-lite": LATENT
    | {
        "architectures": ["Glm4MoeLiteForCausalLM"],
        "model_type": "glm4_moe_lite",
        "norm_topk_prob": True,
        "n_group": 1,
        "topk_group": 1,
    },
}

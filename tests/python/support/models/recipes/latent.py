from support.models import tiny_models as tiny
from support.models.recipes import DECODER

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

RECIPES = {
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

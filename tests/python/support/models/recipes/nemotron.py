from support.models.recipes import COMMON


def lengthen_memory(name, values):
    """Rates are stored as logarithms. These give memories of a few tokens to a hundred."""
    return 4 * values - 6 if "A_log" in name else values


NEMOTRON = COMMON | {
    "architectures": ["NemotronHForCausalLM"],
    "model_type": "nemotron_h",
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 4096,
    "layer_norm_epsilon": 0.01,
    "mamba_num_heads": 8,
    "mamba_head_dim": 24,
    "n_groups": 2,
    "ssm_state_size": 16,
    "conv_kernel": 4,
}
DENSE = NEMOTRON | {
    "hybrid_override_pattern": "M*-M",
    "num_hidden_layers": 4,
    "mlp_bias": True,
    "use_bias": True,
}
EXPERTS = NEMOTRON | {
    "n_routed_experts": 6,
    "num_experts_per_tok": 2,
    "n_shared_experts": 1,
    "moe_intermediate_size": 32,
    "moe_shared_expert_intermediate_size": 64,
    "n_group": 1,
    "topk_group": 1,
    "norm_topk_prob": True,
    "routed_scaling_factor": 1.5,
    "adjust": lengthen_memory,
}

RECIPES = {
    "nemotron": DENSE
    | {
        "adjust": lengthen_memory,
        # Read through transformers, the config would gain the settings of experts, and the
        # converter would then lose the dense layers.
        "converter": {"hparams": DENSE},
        "slips": [{"layer_norm_epsilon": 1e-5}, {"mlp_hidden_act": "relu"}],
    },
    "nemotron-experts": EXPERTS | {"hybrid_override_pattern": "ME*", "num_hidden_layers": 3},
    "nemotron-latent": EXPERTS
    | {"layers_block_type": ["mamba", "attention", "moe"], "moe_latent_size": 32},
}

from support.models.recipes import DECODER
from support.models.recipes.nemotron import lengthen_memory

GRANITE = DECODER | {
    "rope_theta": 500.0,
    "rms_norm_eps": 0.05,  # Enough to show whether it follows the residual multiplier.
    "embedding_multiplier": 3,
    "residual_multiplier": 0.4,
    "attention_multiplier": 0.2,
    "logits_scaling": 1.25,
}
EXPERTS = {"intermediate_size": 32, "num_local_experts": 4, "num_experts_per_tok": 2}

RECIPES = {
    "granite": GRANITE
    | {
        "architectures": ["GraniteForCausalLM"],
        "model_type": "granite",
        "attention_bias": True,
        "mlp_bias": True,
        "slips": [{"rms_norm_eps": 0.05 * 0.4**2}],
    },
    "granite-experts": GRANITE
    | EXPERTS
    | {"architectures": ["GraniteMoeForCausalLM"], "model_type": "granitemoe"},
    "granite-hybrid": GRANITE
    | EXPERTS
    | {
        "architectures": ["GraniteMoeHybridForCausalLM"],
        "model_type": "granitemoehybrid",
        "layer_types": ["mamba", "attention"],
        "position_embedding_type": "nope",
        "shared_intermediate_size": 64,
        "mamba_n_heads": 2,
        "mamba_n_groups": 1,
        "mamba_d_state": 16,
        "mamba_d_conv": 4,
        "mamba_expand": 2,
        "adjust": lengthen_memory,
        "slips": [{"position_embedding_type": "rope"}],
    },
}

from support.models.recipes import DECODER

GRANITE = DECODER | {
    "rope_theta": 500.0,
    "rms_norm_eps": 0.05,  # Enough to show whether it follows the residual multiplier.
    "embedding_multiplier": 3,
    "residual_multiplier": 0.4,
    "attention_multiplier": 0.2,
    "logits_scaling": 1.25,
}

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
    | {
        "architectures": ["GraniteMoeForCausalLM"],
        "model_type": "granitemoe",
        "intermediate_size": 32,
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
    },
}

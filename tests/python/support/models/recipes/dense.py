from support.models.recipes import COMMON, DECODER

PHI3 = DECODER | {
    "architectures": ["Phi3ForCausalLM"],
    "model_type": "phi3",
    "rope_theta": 500.0,
    "original_max_position_embeddings": 4096,
}
PHI3_LONG = PHI3 | {
    "original_max_position_embeddings": 64,
    "partial_rotary_factor": 0.75,
    "tie_word_embeddings": True,
    "rope_scaling": {
        "type": "longrope",
        "short_factor": [1.0, 1.25, 1.5, 1.5, 2.0, 3.0],
        "long_factor": [1.5, 2.0, 4.0, 9.0, 20.0, 50.0],
    },
}

RECIPES = {
    "phi3": PHI3 | {"sliding_window": 40, "slips": [{"sliding_window": 41}]},
    "phi3-long": PHI3_LONG | {"slips": [{"original_max_position_embeddings": 300}]},
    "phi3-long-short": PHI3_LONG | {"length": 64},
    "gpt2": COMMON
    | {
        "architectures": ["GPT2LMHeadModel"],
        "model_type": "gpt2",
        "n_embd": 64,
        "n_head": 4,
        "n_layer": 2,
        "n_positions": 600,
        "n_ctx": 600,
        "slips": [{"scale_attn_by_inverse_layer_idx": True}],
    },
}

from support.models.recipes import DECODER, FULL, SLIDING

LFM = {key: value for key, value in DECODER.items() if key != "rms_norm_eps"} | {
    "norm_eps": 1e-4,
    "conv_L_cache": 3,
}

LFM3 = LFM | {
    "architectures": ["Lfm3ForCausalLM"],
    "model_type": "lfm3",
    "num_hidden_layers": 3,
    "layer_types": ["conv", FULL, SLIDING],
    "head_dim": 32,
    "conv_L_cache": 7,
    "sliding_window": 40,
    "rope_parameters": {
        FULL: {"rope_type": "proportional", "rope_theta": 500.0, "partial_rotary_factor": 0.5},
        SLIDING: {"rope_type": "default", "rope_theta": 50.0},
    },
}

RECIPES = {
    "lfm2": LFM
    | {
        "architectures": ["Lfm2ForCausalLM"],
        "model_type": "lfm2",
        "num_hidden_layers": 3,
        "full_attn_idxs": [1],
        "rope_theta": 500.0,
        "block_ff_dim": 100,
        "block_auto_adjust_ff_dim": True,
        "block_ffn_dim_multiplier": 1.5,
        "block_multiple_of": 32,
        "tie_embedding": False,
    },
    "lfm2-moe": LFM
    | {
        "architectures": ["Lfm2MoeForCausalLM"],
        "model_type": "lfm2_moe",
        "layer_types": ["conv", FULL],
        "num_dense_layers": 1,
        "num_experts": 5,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "slips": [{"norm_topk_prob": False}, {"routed_scaling_factor": 2.0}],
    },
    "lfm3": LFM3 | {"slips": [{"sliding_window": 39}]},
    "lfm3-biases": LFM3
    | {
        "conv_bias": True,
        "attention_bias": True,
        "use_sandwich_norm": False,
        "use_attention_gate": False,
        "converter": None,
    },
}

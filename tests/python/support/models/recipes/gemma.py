from support.models import tiny_models as tiny
from support.models.recipes import DECODER, FULL, SLIDING

GEMMA = DECODER | {"head_dim": 32, "sliding_window": 40, "query_pre_attn_scalar": 32}
GEMMA3 = GEMMA | {
    "model_type": "gemma3_text",
    "num_hidden_layers": 6,
    "rope_theta": 500.0,
    "rope_local_base_freq": 10000.0,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
GEMMA4 = DECODER | {
    "model_type": "gemma4_text",
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 40,
    "final_logit_softcapping": 5.0,
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 100.0},
        FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 500.0},
    },
}
GEMMA4_SMALL = GEMMA4 | {
    "num_hidden_layers": 6,
    "layer_types": [FULL, SLIDING, SLIDING, FULL, SLIDING, FULL],
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": len(tiny.TOKENS),
}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 0}

RECIPES = {
    "gemma2": GEMMA
    | {
        "architectures": ["Gemma2ForCausalLM"],
        "model_type": "gemma2",
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 5.0,
        "slips": [{"attn_logit_softcapping": None}, {"final_logit_softcapping": 6.0}],
    },
    "gemma3": GEMMA3
    | {
        "architectures": ["Gemma3ForCausalLM"],
        "slips": [
            {"sliding_window": 41},
            {"rope_local_base_freq": 500.0},
            {"hidden_activation": "silu"},
        ],
    },
    "gemma3-vision": {
        "architectures": ["Gemma3ForConditionalGeneration"],
        "model_type": "gemma3",
        "text_config": GEMMA3
        | {"num_hidden_layers": 2, "sliding_window_pattern": 2, "query_pre_attn_scalar": 12},
        "vision_config": VISION | {"num_attention_heads": 1, "image_size": 8, "patch_size": 4},
        "mm_tokens_per_image": 4,
        "converter": None,
    },
    "gemma4": {
        "architectures": ["Gemma4ForConditionalGeneration"],
        "model_type": "gemma4",
        "text_config": GEMMA4_SMALL,
    },
    "gemma4-experts": GEMMA4
    | {
        "architectures": ["Gemma4ForCausalLM"],
        "layer_types": [SLIDING, FULL],
        "hidden_size_per_layer_input": 0,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "enable_moe_block": True,
        "num_experts": 6,
        "top_k_experts": 2,
        # With 0, two experts' scores are 2e-5 apart in one row, and baton takes the other. When
        # transformers is made to take it too, the logits agree.
        "seed": 1,
        "moe_intermediate_size": 32,
        "slips": [{"sliding_window": 39}, {"top_k_experts": 3}],
    },
    "gemma4-unified": {
        "architectures": ["Gemma4UnifiedForConditionalGeneration"],
        "model_type": "gemma4_unified",
        "text_config": {key: value for key, value in GEMMA4.items() if key != "sliding_window"}
        | {
            "model_type": "gemma4_unified_text",
            "layer_types": [SLIDING, FULL],
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
        },
        "length": 1100,  # Past the window that this class has by default.
        "converter": None,
    },
}

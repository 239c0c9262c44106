from support.models.recipes import DECODER, FULL, SLIDING

MINISTRAL_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 500.0,
    "factor": 64.0,
    "original_max_position_embeddings": 64,
    "beta_fast": 16.0,
    "beta_slow": 1.0,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.3,
}
MINISTRAL = DECODER | {
    "model_type": "ministral3",
    "head_dim": 32,
    "rope_parameters": MINISTRAL_ROPE,
}
VISION = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 0,
    "num_attention_heads": 1,
}
MISTRAL3 = {
    "architectures": ["Mistral3ForConditionalGeneration"],
    "model_type": "mistral3",
    "vision_config": VISION | {"model_type": "pixtral", "image_size": 8, "patch_size": 4},
}
SMOLLM3 = DECODER | {"architectures": ["SmolLM3ForCausalLM"], "model_type": "smollm3"}
GLIMMER = DECODER | {
    "model_type": "muse_glimmer_text",
    "head_dim": 32,
    "sliding_window": 40,
    "layer_types": [SLIDING, FULL],
    "final_logit_softcapping": 5.0,
    "output_multiplier": 0.8,
    "qk_scale_factor": 1.9,
    "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
}


def glimmer_gains(name, values):
    return values - 1 if name.endswith("layernorm.weight") else values


RECIPES = {
    "smollm3": SMOLLM3 | {"num_hidden_layers": 4, "slips": [{"no_rope_layer_interval": 3}]},
    "smollm3-sliding": SMOLLM3
    | {
        "no_rope_layers": [0, 1],
        "use_sliding_window": True,
        "sliding_window": 40,
        "attention_bias": True,
        "mlp_bias": True,
        "converter": None,
    },
    "mistral-small": MISTRAL3
    | {
        "tie_word_embeddings": False,
        "text_config": DECODER
        | {"model_type": "mistral", "rope_theta": 500.0, "sliding_window": None},
    },
    "ministral": MISTRAL3
    | {
        "text_config": MINISTRAL | {"tie_word_embeddings": True},
        "slips": [
            {"text_config": MINISTRAL | {"rope_parameters": MINISTRAL_ROPE | {key: 0}}}
            for key in ("llama_4_scaling_beta", "mscale_all_dim")
        ],
    },
    "muse-glimmer": {
        "architectures": ["MuseGlimmerForConditionalGeneration"],
        "model_type": "muse_glimmer",
        "text_config": GLIMMER,
        "vision_config": VISION,
        "out_hidden_size": 8,
        "projector_hidden_size": 8,
        "adjust": glimmer_gains,
        "slips": [
            {"text_config": GLIMMER | change}
            for change in ({"layer_rope_theta": [1, 1]}, {"post_norm_eps": 0.1})
        ],
    },
}

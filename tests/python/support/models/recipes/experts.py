from support.models import tiny_models as tiny
from support.models.recipes import DECODER

QWEN3_MOE = DECODER | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "head_dim": 32,
    "rope_theta": 500.0,
    "num_experts": 5,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "norm_topk_prob": True,
}
GPT_OSS = DECODER | {
    "architectures": ["GptOssForCausalLM"],
    "model_type": "gpt_oss",
    "head_dim": 32,
    "sliding_window": 40,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "rope_theta": 500.0,
    "rope_scaling": tiny.YARN | {"factor": 64.0, "truncate": False},
}

RECIPES = {
    "mixtral": DECODER
    | {
        "architectures": ["MixtralForCausalLM"],
        "model_type": "mixtral",
        "rope_theta": 500.0,
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
    },
    "qwen3-moe": QWEN3_MOE | {"slips": [{"norm_topk_prob": False}]},
    "qwen3-moe-mixed": QWEN3_MOE
    | {"norm_topk_prob": False, "mlp_only_layers": [0], "converter": None},
    "gpt-oss": GPT_OSS | {"slips": [{"sliding_window": 39}, {"swiglu_limit": 8.0}]},
    "gpt-oss-mxfp4": GPT_OSS | {"quantization_config": {"quant_method": "mxfp4"}},
}

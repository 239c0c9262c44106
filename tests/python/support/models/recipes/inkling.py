import math
import re

from support.models.recipes import DECODER

TEXT = DECODER | {
    "model_type": "inkling2_loop_text",
    "vocab_size": DECODER["vocab_size"] + 8,
    "unpadded_vocab_size": DECODER["vocab_size"],
    "model_max_length": 4096,
    "num_hidden_layers": 7,
    "n_layers_per_attn_res_block": 2,
    "layer_types": ["hybrid_sliding", "hybrid"] * 3 + ["hybrid_sliding"],
    "loop_config": {
        "core_start": 2,
        "core_end": 6,
        "num_passes": 3,
        "gate_rank": 8,
        "is_varloop": False,
    },
    "head_dim": 16,
    "swa_num_attention_heads": 2,
    "swa_num_key_value_heads": 1,
    "swa_head_dim": 32,
    "sliding_window_size": 40,
    "d_rel": 4,
    "rel_extent": 50,
    "log_scaling_n_floor": 30,
    "log_scaling_alpha": 0.2,
    "qk_l2_clip_threshold": 4.0,
    "rel_l2_clip_threshold": 2.0,
    "sconv_kernel_size": 4,
    "intermediate_size": 32,
    "n_routed_experts": 3,
    "num_experts_per_tok": 2,
    "route_scale": 2.0,
    "mlp_gate_softcap": 0.75,
    "mlp_up_softcap": 1.25,
    "final_logit_softcapping": 8.0,
}
VISION = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 2}
VISION |= {"posemb_grid_size": 2, "projection_hidden_dim": 8, "text_hidden_size": 64}


def adjust(name, values):
    """The experts are chosen by their bias, since among so many choices some would nearly tie. The
    mixes and gates are mild, or 15 layers would magnify the rounding of keys past any tolerance."""
    if name.endswith("gate.bias"):
        return 2 * values.argsort().astype(values.dtype)
    if re.search("quer(y|ies)", name):
        return values - 1 if values.ndim == 1 else values * 2
    if re.search("clip|rel_logits", name):
        return values * 2 ** round(math.log2(values.shape[-1]) / 2)
    return values / 2 if re.search("w13|gain_weight|forget_weight|w2_", name) else values


def text_with(**changes):
    return {"text_config": TEXT | changes}


RECIPES = {
    "inkling": {
        "architectures": ["Inkling2LoopForConditionalGeneration"],
        "model_type": "inkling2_loop",
        "text_config": TEXT,
        "vision_config": VISION | {"model_type": "inkling2_vision"},
        "adjust": adjust,
        "slips": [
            text_with(qk_l2_clip_threshold=4.4),
            text_with(rel_l2_clip_threshold=2.2),
            text_with(log_scaling_n_floor=60),
            text_with(mlp_up_softcap=2.0),
            text_with(loop_config=TEXT["loop_config"] | {"num_passes": 2}),
        ],
    },
}

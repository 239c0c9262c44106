"""Each module here has RECIPES: by name, the config.json of a tiny model with every feature on.

Beside a config's own keys, a recipe may have:

    length      how many tokens to compare
    seed        of the weights. Try another if two experts' scores nearly tie in some row.
    adjust      a function (name, values) that returns a tensor's final values
    converter   options for llama.cpp's converter, or None where GGUF cannot hold the model
    slips       changes to the config, each of which must move the logits
"""

from support.models import tiny_models as tiny

OWN_KEYS = ("length", "seed", "adjust", "converter", "slips")

COMMON = {
    "vocab_size": len(tiny.TOKENS),
    "bos_token_id": tiny.END_OF_TEXT,
    "eos_token_id": tiny.IM_END,
    "pad_token_id": tiny.END_OF_TEXT,
}
DECODER = COMMON | {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
}
SLIDING, FULL = "sliding_attention", "full_attention"

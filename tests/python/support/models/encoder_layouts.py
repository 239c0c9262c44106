"""The configs and the tensors of the encoders that are not BERT, as their publishers have them."""

SIZES = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2}
DISTILBERT = {
    "model_type": "distilbert",
    "architectures": ["DistilBertModel"],
    "vocab_size": 96,
    "dim": 64,
    "hidden_dim": 96,
    "n_layers": 2,
    "n_heads": 2,
    "max_position_embeddings": 2048,
}
MPNET = SIZES | {
    "model_type": "mpnet",
    "architectures": ["MPNetModel"],
    "num_hidden_layers": 2,
    "max_position_embeddings": 2050,
    "layer_norm_eps": 1e-5,
}
NOMIC_FLAGS = "causal prenorm qkv_proj_bias mlp_fc1_bias mlp_fc2_bias rotary_emb_interleaved"
NOMIC_PUBLISHED = dict.fromkeys(NOMIC_FLAGS.split(), False) | {
    "model_type": "nomic_bert",
    "architectures": ["NomicBertModel"],
    "vocab_size": 96,
    "type_vocab_size": 2,
    "activation_function": "swiglu",
    "layer_norm_epsilon": 1e-12,
    "n_embd": 64,
    "n_head": 2,
    "n_inner": 96,
    "n_layer": 2,
    "n_positions": 8192,
    "rotary_emb_base": 500,
    "rotary_emb_fraction": 1.0,
    "rotary_emb_scale_base": None,
    "rotary_scaling_factor": 2,
}
# What was added to those configs for transformers' own class.
NOMIC_ADDED = SIZES | {
    "num_hidden_layers": 2,
    "rope_parameters": {"rope_type": "dynamic", "rope_theta": 500.0, "factor": 2.0},
}
MODERNBERT = SIZES | {
    "model_type": "modernbert",
    "architectures": ["ModernBertModel"],
    "vocab_size": 384,
    "num_hidden_layers": 3,
    "global_attn_every_n_layers": 2,
    "local_attention": 21,
    "global_rope_theta": 500.0,
    "local_rope_theta": 100.0,
    "max_position_embeddings": 2048,
    "layer_norm_eps": 1e-5,
    "position_embedding_type": "absolute",
    **dict.fromkeys(["bos_token_id", "cls_token_id"], 0),
    **dict.fromkeys(["eos_token_id", "sep_token_id"], 2),
    "pad_token_id": 1,
}
MODERNBERT_BIASES = dict.fromkeys(["attention_bias", "mlp_bias", "norm_bias"], True)
GEMMA = SIZES | {
    "model_type": "gemma3_text",
    "architectures": ["Gemma3TextModel"],
    "vocab_size": 384,
    "use_bidirectional_attention": True,
    "num_hidden_layers": 6,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "query_pre_attn_scalar": 16,
    "sliding_window": 20,
    "rope_theta": 500.0,
    "rope_local_base_freq": 100.0,
    "max_position_embeddings": 2048,
}
WIDTH, HIDDEN = SIZES["hidden_size"], SIZES["intermediate_size"]


def add_post_norm_layers(weights, layers, qkv, rest):
    for layer in (f"{layers}.{index}" for index in range(2)):
        for name, gain in zip(qkv, (3, 1, 1), strict=True):
            weights.linear(f"{layer}.{name}", WIDTH, WIDTH, gain=gain)
        output, first_norm, up, down, second_norm = (f"{layer}.{name}" for name in rest.split())
        weights.linear(output, WIDTH, WIDTH)
        weights.linear(up, HIDDEN, WIDTH)
        weights.linear(down, WIDTH, HIDDEN)
        weights.norm(first_norm, WIDTH)
        weights.norm(second_norm, WIDTH)


def add_embeddings(weights, config, body=""):
    for name, key in {"word": "vocab_size", "position": "max_position_embeddings"}.items():
        weights.linear(f"{body}embeddings.{name}_embeddings", config[key], WIDTH, False, 4)
    weights.norm(f"{body}embeddings.LayerNorm", WIDTH)


def distilbert(weights, config):
    body = "distilbert." * ("id2label" in config)
    add_embeddings(weights, config, body)
    qkv = [f"attention.{part}_lin" for part in "qkv"]
    rest = "attention.out_lin sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm"
    add_post_norm_layers(weights, f"{body}transformer.layer", qkv, rest)
    if body:
        weights.linear("pre_classifier", WIDTH, WIDTH)
        weights.linear("classifier", 1, WIDTH, gain=2)


def mpnet(weights, config):
    add_embeddings(weights, config)
    qkv = [f"attention.attn.{part}" for part in "qkv"]
    rest = "attention.attn.o attention.LayerNorm intermediate.dense output.dense output.LayerNorm"
    add_post_norm_layers(weights, "encoder.layer", qkv, rest)
    weights.linear("encoder.relative_attention_bias", 32, 2, False, 3)
    weights.linear("pooler.dense", WIDTH, WIDTH)


def nomic_bert(weights, config):
    weights.linear("embeddings.word_embeddings", config["vocab_size"], WIDTH, False, 4)
    weights.linear("embeddings.token_type_embeddings", 2, WIDTH, False, 4)
    weights.norm("emb_ln", WIDTH)
    for layer in (f"encoder.layers.{index}" for index in range(2)):
        weights.linear(f"{layer}.attn.Wqkv", 3 * WIDTH, WIDTH, False, 2)
        weights.linear(f"{layer}.attn.out_proj", WIDTH, WIDTH, False)
        weights.linear(f"{layer}.mlp.fc11", HIDDEN, WIDTH, False)
        weights.linear(f"{layer}.mlp.fc12", HIDDEN, WIDTH, False)
        weights.linear(f"{layer}.mlp.fc2", WIDTH, HIDDEN, False)
        weights.norm(f"{layer}.norm1", WIDTH)
        weights.norm(f"{layer}.norm2", WIDTH)


def modernbert(weights, config):
    body = "model." * ("id2label" in config)
    bias = "norm_bias" in config
    weights.linear(f"{body}embeddings.tok_embeddings", config["vocab_size"], WIDTH, False, 4)
    weights.norm(f"{body}embeddings.norm", WIDTH, bias)
    for index in range(config["num_hidden_layers"]):
        layer = f"{body}layers.{index}"
        if index > 0:
            weights.norm(f"{layer}.attn_norm", WIDTH, bias)
        weights.linear(f"{layer}.attn.Wqkv", 3 * WIDTH, WIDTH, bias, 2)
        weights.linear(f"{layer}.attn.Wo", WIDTH, WIDTH, bias)
        weights.norm(f"{layer}.mlp_norm", WIDTH, bias)
        weights.linear(f"{layer}.mlp.Wi", 2 * HIDDEN, WIDTH, bias)
        weights.linear(f"{layer}.mlp.Wo", WIDTH, HIDDEN, bias)
    weights.norm(f"{body}final_norm", WIDTH, bias)
    if body:
        weights.linear("head.dense", WIDTH, WIDTH, config.get("classifier_bias"))
        weights.norm("head.norm", WIDTH, bias)
        weights.linear("classifier", 1, WIDTH)


def gemma3_text(weights, config):
    def norm(name, count):
        weights.norm(name, count, False)
        weights[f"{name}.weight"] -= 1

    size = config["head_dim"]
    weights.linear("embed_tokens", config["vocab_size"], WIDTH, False, 2)
    for layer in (f"layers.{index}" for index in range(config["num_hidden_layers"])):
        for name in ("input", "post_attention", "pre_feedforward", "post_feedforward"):
            norm(f"{layer}.{name}_layernorm", WIDTH)
        for name, rows in {"q": 2 * size, "k": size, "v": size}.items():
            weights.linear(f"{layer}.self_attn.{name}_proj", rows, WIDTH, False)
        norm(f"{layer}.self_attn.q_norm", size)
        norm(f"{layer}.self_attn.k_norm", size)
        weights.linear(f"{layer}.self_attn.o_proj", WIDTH, 2 * size, False)
        weights.linear(f"{layer}.mlp.gate_proj", HIDDEN, WIDTH, False)
        weights.linear(f"{layer}.mlp.up_proj", HIDDEN, WIDTH, False)
        weights.linear(f"{layer}.mlp.down_proj", WIDTH, HIDDEN, False)
    norm("norm", WIDTH)


# By model_type: what fills in its weights.
LAYOUTS = {fill.__name__: fill for fill in (distilbert, mpnet, nomic_bert, modernbert, gemma3_text)}

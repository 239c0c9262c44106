/* Qwen2 and 2.5, with biases on Q, K and V; and Qwen3, which norms query and key heads instead,
 * and may have experts. */
#include "model/builder/mixture.h"
#include "model/families/family.h"

/* Configs name a window even when they do not use it. In GGUF, only listed layers slide. */
static decoder_style read_qwen_style(builder *b)
{
    source *files = b->files;
    decoder_style style = {.pairing = ROPE_HALVES};
    if (source_flag(files, NAMES("use_sliding_window", NULL), files->is_gguf))
        style.window = decoder_read_window(b);
    style.first_sliding_layer =
        source_count(files, NAMES("max_window_layers", NULL), UINT32_MAX, 0, UINT32_MAX);
    return style;
}

static void build_qwen2(builder *b)
{
    decoder_style style = read_qwen_style(b);
    style.qkv_bias = true;
    decoder_build(b, &style);
}

static decoder_style read_qwen3_style(builder *b)
{
    decoder_style style = read_qwen_style(b);
    style.qkv_bias = source_flag(b->files, NAMES("attention_bias", NULL), false);
    style.output_bias = style.qkv_bias;
    style.head_norms = true;
    return style;
}

static void build_qwen3(builder *b)
{
    decoder_style style = read_qwen3_style(b);
    decoder_build(b, &style);
}

/* Some layers may be dense. */
static void emit_experts(decoder *d)
{
    mixture_style style = usual_mixture;
    style.renormalise =
        source_flag(d->builder->files, NAMES("norm_topk_prob", "expert_weights_norm"), true);
    if (builder_has_tensor(d->builder, style.router))
        mixture_emit(d, &style, decoder_norm(d, DECODER_SECOND_NORM, d->width));
    else
        decoder_emit_dense(d);
}

static void build_qwen3_moe(builder *b)
{
    decoder_style style = read_qwen3_style(b);
    style.first_sliding_layer = b->files->is_gguf ? style.first_sliding_layer : 0;
    style.emit_mixture = emit_experts;
    decoder_build(b, &style);
}

#define QWEN_DEFAULTS                                                                            \
    "\"max_position_embeddings\": 32768, \"num_key_value_heads\": 32, \"sliding_window\": 4096," \
    " \"max_window_layers\": 28"

const family qwen2_family = {
    .name = "qwen2",
    .architecture = {"qwen2", "qwen2"},
    .config_defaults = "{" QWEN_DEFAULTS "}",
    .build = build_qwen2,
};

const family qwen3_family = {
    .name = "qwen3",
    .architecture = {"qwen3", "qwen3"},
    .config_defaults = "{" QWEN_DEFAULTS ", \"head_dim\": 128}",
    .build = build_qwen3,
};

const family qwen3_moe_family = {
    .name = "qwen3moe",
    .architecture = {"qwen3_moe", "qwen3moe"},
    .config_defaults = "{\"max_position_embeddings\": 32768, \"num_key_value_heads\": 4,"
                       " \"sliding_window\": 4096, \"num_experts_per_tok\": 8,"
                       " \"moe_intermediate_size\": 768, \"norm_topk_prob\": false}",
    .build = build_qwen3_moe,
};

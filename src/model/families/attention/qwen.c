/* Qwen2 and 2.5, with biases on Q, K and V; and Qwen3, which norms query and key heads instead,
 * and may have experts or rerank. Qwen3-VL turns its heads by a row's place in a picture, and its
 * first layers each add more of an image's features. */
#include <strings.h>

#include "model/builder/embedder.h"
#include "model/builder/mixture.h"
#include "model/builder/reranker.h"
#include "model/builder/rope.h"
#include "model/families/family.h"

/* Configs name a window even when they do not use it. In GGUF, only listed layers slide. */
static decoder_style read_qwen_style(builder *b)
{
    source *files = b->files;
    decoder_style style = {.pairing = ROPE_HALVES, .may_rerank = true};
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

#define RERANK_TEMPLATE                                                                          \
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query "  \
    "and the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n" \
    "<|im_start|>user\n<Instruct>: " RERANK_USUAL_INSTRUCTION "\n<Query>: {query}\n"             \
    "<Document>: {document}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"

/* Nothing but its name tells Qwen3-Reranker's first files from those of a model that generates. */
static bool is_reranker(builder *b)
{
    static const char sign[] = "qwen3-reranker";
    for (const char *at = b->model->name; at && *at; at++) {
        if (strncasecmp(at, sign, strlen(sign)) == 0)
            return true;
    }
    return builder_has(b, NAMES("score", "cls.output"));
}

static void build_qwen3(builder *b)
{
    if (b->files->embedding.summary == SUMMARY_NONE && is_reranker(b)) {
        b->files->embedding.summary = SUMMARY_RANK;
        embedder_keep_precision(b);
    }
    decoder_style style = read_qwen3_style(b);
    style.rerank_template = RERANK_TEMPLATE;
    decoder_build(b, &style);
}

/* Some layers may be dense. */
static void emit_experts(decoder *d)
{
    mixture_style style = usual_mixture;
    style.may_be_transposed = true; /* In Qwen3-VL. */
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

/* Ollama's first files have only the list of the tower's layers that the features come from. */
static uint32_t count_image_features(source *files, uint32_t layers)
{
    static const char key[] = "deepstack_visual_indexes";
    json_object *list = files->is_gguf
                            ? source_setting(files, NAMES(NULL, "vision.deepstack_visual_indexes"))
                            : json_member(source_setting(files, NAMES("vision_config", NULL)), key);
    size_t listed = list || files->is_gguf ? json_item_count(list) : 3;
    return source_count(files, NAMES(NULL, "n_deepstack_layers"), (uint32_t)MIN(listed, layers), 0,
                        layers);
}

static void build_qwen3_vl(builder *b)
{
    decoder d;
    decoder_style style = read_qwen3_style(b);
    if (!decoder_open(&d, b, &style))
        return;
    rope_refuse_layer_types(b->files);
    attend_op attend = decoder_read_attention(&d);
    attend.rope = rope_add_sections(b, attend.rope);
    uint32_t features = count_image_features(b->files, d.layers);
    b->model->tower.more_given_parts = features;
    decoder_emit_input(&d, 0);
    for (uint32_t i = 0; i < d.layers && !b->files->failed; i++) {
        builder_begin_layer(b);
        decoder_emit_attention(&d, attend, VALUE_STREAM);
        emit_experts(&d);
        if (i < features)
            builder_emit(
                b, (op){.kind = OP_EMBED, .embed = {.accumulate = true, .given_part = i + 2}});
        builder_end_layer(b, decoder_layer_state(&d, i));
    }
    decoder_emit_head(&d, 0);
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

#define VL_DEFAULTS \
    "\"max_position_embeddings\": 128000, \"rope_theta\": 500000, \"mrope_section\": [24, 20, 20]"
#define VL_GGUF_DEFAULTS "{\"rope.dimension_sections\": [24, 20, 20]}"

const family qwen3_vl_family = {
    .name = "qwen3vl",
    .architecture = {"qwen3_vl", "qwen3vl"},
    .config_defaults = "{" VL_DEFAULTS ", \"head_dim\": 128}",
    .gguf_defaults = VL_GGUF_DEFAULTS,
    .build = build_qwen3_vl,
};

const family qwen3_vl_moe_family = {
    .name = "qwen3vlmoe",
    .architecture = {"qwen3_vl_moe", "qwen3vlmoe"},
    .config_defaults = "{" VL_DEFAULTS ", \"num_experts_per_tok\": 4}",
    .gguf_defaults = VL_GGUF_DEFAULTS,
    .build = build_qwen3_vl,
};

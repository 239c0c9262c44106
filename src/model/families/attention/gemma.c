/* Gemma 2 and 3: a norm on each side of every block, and sliding layers between the full ones.
 * Gemma 2 caps its attention scores. Gemma 3 norms its heads instead, and its sliding layers have a
 * RoPE of their own. EmbeddingGemma is Gemma 3 with attention that goes both ways. */
#include "model/families/attention/gemma.h"

#include <math.h>
#include <string.h>

#include "base/log.h"
#include "base/numeric.h"
#include "model/builder/embedder.h"
#include "model/builder/rope.h"
#include "model/families/family.h"

#define FINAL_CAP "final_logit_softcapping"

bool gemma_open(decoder *d, builder *b, decoder_style style)
{
    source *files = b->files;
    const char *reach =
        json_object_get_string(source_setting(files, NAMES("use_bidirectional_attention", NULL)));
    if (reach && !style.is_two_way && strcmp(reach, "false") != 0 && strcmp(reach, "vision") != 0)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "use_bidirectional_attention is %.40s, which baton runs only in an embedder "
                    "with a pooling",
                    reach);
    style.qkv_bias = source_flag(files, NAMES("attention_bias", NULL), false);
    style.output_bias = style.qkv_bias;
    style.window = decoder_read_window(b);
    style.full_every =
        source_count(files, NAMES("sliding_window_pattern", NULL), style.full_every, 1, UINT32_MAX);
    if (!decoder_open(d, b, &style))
        return false;
    d->activation = builder_activation(b, NAMES("hidden_activation", NULL), "gelu_pytorch_tanh");
    decoder_emit_input(d, sqrtf((float)d->width));
    return true;
}

void gemma_emit_residual(const decoder *d, names norm, value_id branch, float scale)
{
    combine_op add = {.input = branch,
                      .norm = decoder_norm(d, norm, d->width),
                      .join = JOIN_ADD,
                      .operand = VALUE_STREAM,
                      .scale = scale,
                      .output = VALUE_STREAM};
    builder_emit(d->builder, (op){.kind = OP_COMBINE, .combine = add});
}

void gemma_emit_attention(const decoder *d, attend_op attend, value_id branch)
{
    decoder_emit_attention(d, attend, branch);
    gemma_emit_residual(d, NAMES("post_attention_layernorm", "post_attention_norm"), branch, 0);
}

void gemma_emit_feed_forward(const decoder *d, uint32_t hidden_width, value_id branch)
{
    row_norm norm = decoder_norm(d, NAMES("pre_feedforward_layernorm", "ffn_norm"), d->width);
    decoder_emit_feed_forward(d, norm, hidden_width, branch);
}

static float read_cap(source *files, const char *key)
{
    return (float)source_number(files, NAMES(key, key), 0, 0, 1e6);
}

void gemma_emit_head(decoder *d)
{
    decoder_emit_head(d, read_cap(d->builder->files, FINAL_CAP));
}

/* GGUF does not hold the scale. Only the 27B models, known by their depth, have an unusual one. */
static attend_op read_attention(const decoder *d, uint32_t layers_of_27b)
{
    attend_op attend = decoder_read_attention(d);
    double usual = d->layers == layers_of_27b ? (double)d->width / attend.heads : attend.key_size;
    double size =
        source_number(d->builder->files, NAMES("query_pre_attn_scalar", NULL), usual, 1e-3, 1e9);
    attend.scale = (float)(1 / sqrt(size));
    return attend;
}

static void emit_layers(decoder *d, attend_op full, attend_op sliding)
{
    builder *b = d->builder;
    uint32_t hidden_width = source_count(
        b->files, NAMES("intermediate_size", "feed_forward_length"), 0, 1, BUILDER_MAX_WIDTH);
    value_id branch = builder_value(b, d->width);
    for (uint32_t i = 0; i < d->layers; i++) {
        builder_begin_layer(b);
        /* Without a window, GGUF has no way to say which layers would have slid. */
        gemma_emit_attention(d, d->style.window && decoder_layer_slides(d, i) ? sliding : full,
                             branch);
        gemma_emit_feed_forward(d, hidden_width, branch);
        gemma_emit_residual(d, GEMMA_AFTER_FEED_FORWARD, branch, 0);
        builder_end_layer(b, decoder_layer_state(d, i));
    }
}

static void build_gemma2(builder *b)
{
    decoder d;
    if (!gemma_open(&d, b, (decoder_style){.gains_from_zero = true, .full_every = 2}))
        return;
    rope_refuse_layer_types(b->files);
    attend_op attend = read_attention(&d, 46);
    attend.score_cap = read_cap(b->files, "attn_logit_softcapping");
    emit_layers(&d, attend, attend);
    gemma_emit_head(&d);
}

static bool has_key(const source *files, const char *key)
{
    return gguf_find(&files->gguf, key) != NULL;
}

static bool is_from_ollama(const source *files)
{
    static const char *const signs[] = {
        "gemma3.mm.tokens_per_image",       "gemma3.vision.block_count",
        "gemma3.rope.global.freq_base",     "gemma3.rope.local.freq_base",
        "tokenizer.ggml.add_padding_token", "tokenizer.ggml.add_unknown_token"};
    bool found = files->is_gguf && !has_key(files, "gemma3.attention.layer_norm_rms_epsilon");
    for (size_t i = 0; files->is_gguf && i < COUNT_OF(signs); i++)
        found |= has_key(files, signs[i]);
    return found;
}

/* Ollama's converter drops linear scaling, which the 4B, 12B and 27B models have. They are known by
 * their depth or their context. Its first version also gave a cap of 30 to a model with none. */
static void mend_ollama_settings(const decoder *d)
{
    builder *b = d->builder;
    source *files = b->files;
    bool is_scaled = d->layers == 34 || d->layers == 48 || d->layers == 62 ||
                     b->model->trained_context >= 131072;
    if (is_scaled && !has_key(files, "gemma3.rope.scaling.type"))
        source_add_defaults(files, "{\"rope.scaling.factor\": 8}");
    if (has_key(files, "gemma3.rope.global.freq_base") && read_cap(files, FINAL_CAP) == 30)
        source_set(files, FINAL_CAP, NULL);
}

static bool emit_gemma3(decoder *d, builder *b, bool is_two_way)
{
    decoder_style style = {
        .head_norms = true, .gains_from_zero = true, .full_every = 6, .is_two_way = is_two_way};
    if (!gemma_open(d, b, style))
        return false;
    if (!is_two_way && is_from_ollama(b->files))
        mend_ollama_settings(d);
    attend_op full = read_attention(d, 62);
    full.mode = ATTEND_GIVEN_TOGETHER;
    attend_op sliding = full;
    sliding.rope = rope_build_sliding(b, full.key_size, ROPE_HALVES);
    emit_layers(d, full, sliding);
    return true;
}

/* GGUF does not keep the prompts, so it gets the published model's for retrieval. */
static void build_embedding_gemma(builder *b)
{
    static const baton_input_prompt prompts[] = {{"query", "task: search result | query: "},
                                                 {"document", "title: none | text: "}};
    source *files = b->files;
    embedding_config *config = &files->embedding;
    if (config->summary == SUMMARY_RANK)
        source_fail(files, BATON_ERROR_UNSUPPORTED, "baton does not rerank with EmbeddingGemma");
    if (config->summary == SUMMARY_NONE)
        config->summary = SUMMARY_MEAN;
    if (files->is_gguf)
        config->prompts = (input_prompts){.named = prompts, .named_count = COUNT_OF(prompts)};
    if (files->is_gguf && config->dense_count == 0)
        log_line(LOG_WARNING,
                 "%s was converted without --sentence-transformers-dense-modules, so its vectors "
                 "are not EmbeddingGemma's own",
                 files->path);
    embedder_keep_precision(b);
    decoder d;
    if (!emit_gemma3(&d, b, true))
        return;
    if (builder_has(b, NAMES(NULL, "norm"))) /* As Ollama calls it. */
        d.final_norm.gguf = "norm";
    decoder_emit_head(&d, 0);
}

/* Only llama.cpp's files give EmbeddingGemma an architecture of its own. */
static void build_gemma3(builder *b)
{
    source *files = b->files;
    decoder d;
    if (files->is_gguf ? builder_has(b, NAMES(NULL, "dense.0"))
                       : source_flag(files, NAMES("use_bidirectional_attention", NULL), false) &&
                             files->embedding.summary != SUMMARY_NONE)
        build_embedding_gemma(b);
    else if (emit_gemma3(&d, b, false))
        gemma_emit_head(&d);
}

#define EARLIER_DEFAULTS                                                    \
    GEMMA_DEFAULTS ", \"num_hidden_layers\": 26, \"sliding_window\": 4096," \
                   " \"query_pre_attn_scalar\": 256"
#define GEMMA3_DEFAULTS \
    "{" EARLIER_DEFAULTS ", \"max_position_embeddings\": 131072, \"rope_theta\": 1000000}"

const family gemma2_family = {
    .name = "gemma2",
    .architecture = {"gemma2", "gemma2"},
    .config_defaults = "{" EARLIER_DEFAULTS ", \"max_position_embeddings\": 8192,"
                       " \"final_logit_softcapping\": 30, \"attn_logit_softcapping\": 50}",
    /* The files that were converted first have none of these. */
    .gguf_defaults = "{\"attention.sliding_window\": 4096, \"final_logit_softcapping\": 30,"
                     " \"attn_logit_softcapping\": 50}",
    .build = build_gemma2,
};

const family gemma3_family = {
    .name = "gemma3",
    .architecture = {"gemma3", "gemma3"},
    .other_model_types = {"gemma3_text"},
    .config_defaults = GEMMA3_DEFAULTS,
    .gguf_defaults = "{\"rope.freq_base\": 1000000}",
    .build = build_gemma3,
};

const family embedding_gemma_family = {
    .name = "gemma3",
    .architecture = {NULL, "gemma-embedding"},
    .gguf_defaults = "{\"rope.freq_base\": 1000000}",
    .build = build_embedding_gemma,
};

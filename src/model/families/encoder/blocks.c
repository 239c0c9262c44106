#include "model/families/encoder/blocks.h"

#include <math.h>
#include <stdio.h>

#include "base/numeric.h"
#include "model/builder/rope.h"

const bert_keys bert_usual_keys = {"hidden_size",       "num_attention_heads", "intermediate_size",
                                   "num_hidden_layers", "layer_norm_eps",      "hidden_act"};

static void read_attention(bert *m, const char *heads_key)
{
    builder *b = m->builder;
    uint32_t heads =
        source_count(b->files, NAMES(heads_key, "attention.head_count"), 0, 1, BUILDER_MAX_HEADS);
    if (m->width % heads != 0 || m->width / heads > MAX_HEAD_SIZE)
        source_fail(b->files, BATON_ERROR_MODEL,
                    "a width of %u does not make %u heads of at most %d", m->width, heads,
                    MAX_HEAD_SIZE);
    uint32_t size = MIN(m->width / heads, MAX_HEAD_SIZE);
    m->attend = (attend_whole_op){.heads = heads,
                                  .kv_heads = heads,
                                  .key_size = size,
                                  .value_size = size,
                                  .scale = (float)sqrt((double)heads / m->width)};
    m->attend.query = builder_value(b, m->width);
    m->attend.key = builder_value(b, m->width);
    m->attend.value = builder_value(b, m->width);
    m->attend.output = builder_value(b, m->width);
}

/* A model that says nothing is pooled by its mean, as sentence-transformers does it. */
static summary_kind choose_summary(builder *b)
{
    if (b->files->embedding.summary != SUMMARY_NONE)
        return b->files->embedding.summary;
    bool classifies = builder_has(b, NAMES("classifier", "cls.output")) ||
                      builder_has(b, NAMES("classifier.out_proj", NULL));
    return classifies ? SUMMARY_RANK : SUMMARY_MEAN;
}

bert bert_open(builder *b, const bert_keys *keys, const char *body, names word_table)
{
    /* Buffers, and the heads that models were trained with. */
    static const char *const unused[] = {
        "*.position_ids", "*.token_type_ids", "*pooler.*", "cls.*",     "lm_head.*",
        "classifier.*",   "pre_classifier.*", "vocab_*",   "decoder.*", "head.*"};
    source *files = b->files;
    for (size_t i = 0; i < COUNT_OF(unused); i++)
        builder_ignore(b, unused[i]);
    embedder_keep_precision(b);
    source_expect(files, NAMES("is_decoder", "attention.causal"), false, "BERT as a decoder");
    bert m = {.builder = b, .has_norm_biases = true, .summary = choose_summary(b)};
    m.width = source_count(files, NAMES(keys->width, "embedding_length"), 0, 1, BUILDER_MAX_WIDTH);
    m.layers = source_count(files, NAMES(keys->layers, "block_count"), 0, 1, BUILDER_MAX_LAYERS);
    m.epsilon = (float)source_number(files, NAMES(keys->epsilon, "attention.layer_norm_epsilon"),
                                     1e-12, 1e-30, 1);
    m.activation = builder_activation(b, NAMES(keys->activation, "hidden_activation"), "gelu");
    builder_value(b, m.width);
    read_attention(&m, keys->heads);
    m.hidden =
        builder_value(b, source_count(files, NAMES(keys->hidden_width, "feed_forward_length"), 0, 1,
                                      BUILDER_MAX_WIDTH));
    if (!builder_has(b, word_table))
        b->folder_prefix = body;
    return m;
}

const rope *bert_rope(const bert *m)
{
    if (m->attend.key_size % 2 != 0)
        source_fail(m->builder->files, BATON_ERROR_MODEL, "RoPE cannot pair up a head of size %u",
                    m->attend.key_size);
    return rope_build(m->builder, m->attend.key_size, ROPE_HALVES, false);
}

/* The first checkpoints call a norm's two vectors gamma and beta. */
row_norm bert_norm(const bert *m, names name)
{
    builder *b = m->builder;
    row_norm norm = {.kind = NORM_LAYER, .epsilon = m->epsilon};
    char old_name[64];
    snprintf(old_name, sizeof old_name, "%s.gamma", name.folder);
    if (builder_has_tensor(b, NAMES(old_name, NULL))) {
        norm.gain = builder_tensor(b, NAMES(old_name, NULL), 1, m->width);
        snprintf(old_name, sizeof old_name, "%s.beta", name.folder);
        norm.bias = builder_tensor(b, NAMES(old_name, NULL), 1, m->width);
    } else {
        norm.gain = builder_vector(b, name, m->width);
        norm.bias = builder_bias(b, name, m->width, m->has_norm_biases);
    }
    return norm;
}

void bert_emit_norm(const bert *m, names name)
{
    combine_op norm = {.input = VALUE_STREAM, .norm = bert_norm(m, name), .output = VALUE_STREAM};
    builder_emit(m->builder, (op){.kind = OP_COMBINE, .combine = norm});
}

projection bert_projection(const bert *m, names name, value_id input, value_id output,
                           bool has_bias)
{
    const uint32_t *widths = m->builder->model->tower.value_widths;
    projection part = {.output = output, .accumulate = output == VALUE_STREAM};
    part.matrix = builder_matrix(m->builder, name, widths[output], widths[input]);
    part.bias = builder_bias(m->builder, name, widths[output], has_bias);
    return part;
}

void bert_emit_projection(const bert *m, value_id input, projection part)
{
    builder_emit(m->builder, (op){.kind = OP_PROJECT,
                                  .project = {.input = input, .part_count = 1, .parts = {part}}});
}

void bert_emit_fused_qkv(const bert *m, names name, row_norm norm, bool has_bias)
{
    builder *b = m->builder;
    project_op qkv = {.input = VALUE_STREAM,
                      .norm = norm,
                      .part_count = 3,
                      .parts = {{.output = m->attend.query},
                                {.output = m->attend.key},
                                {.output = m->attend.value}}};
    const weight *matrix = builder_matrix(b, name, 3 * m->width, m->width);
    builder_share_out(b, matrix, builder_bias(b, name, 3 * m->width, has_bias), &qkv);
    builder_emit(b, (op){.kind = OP_PROJECT, .project = qkv});
}

void bert_end_layer(const bert *m)
{
    if (m->builder->model->tower.layer_count + 1 == m->layers)
        embedder_emit_pooling(m->builder, m->summary);
    builder_end_layer(m->builder, (state_group){.kind = STATE_PAGED});
}

void bert_emit_score(const bert *m, names name, value_id input, row_norm norm)
{
    builder *b = m->builder;
    b->folder_prefix = "";
    const weight *labels = builder_token_matrix(b, name, m->width);
    if (labels && labels->rows != 1)
        source_fail(b->files, BATON_ERROR_UNSUPPORTED,
                    "classifies into %u labels, and baton runs rerankers, which have one",
                    labels->rows);
    if (!tokenizer_has_pairs(b->files->tokenizer))
        source_fail(b->files, BATON_ERROR_UNSUPPORTED,
                    "its tokenizer does not say how to join a query and a document");
    value_id score = builder_value(b, 1);
    project_op last = {.input = input,
                       .norm = norm,
                       .part_count = 1,
                       .parts = {bert_projection(m, name, input, score, true)}};
    builder_emit(b, (op){.kind = OP_PROJECT, .project = last});
    embedder_end_reranker(b, score);
}

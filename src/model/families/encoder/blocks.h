/* The blocks that BERT and its descendants share. What they write to VALUE_STREAM is added to it.
 */
#pragma once

#include "model/builder/embedder.h"

#define BERT_DEFAULTS                                                               \
    "\"hidden_size\": 768, \"num_hidden_layers\": 12, \"num_attention_heads\": 12," \
    " \"intermediate_size\": 3072"

/* What config.json calls each setting. */
typedef struct {
    const char *width;
    const char *heads;
    const char *hidden_width;
    const char *layers;
    const char *epsilon;
    const char *activation;
} bert_keys;

extern const bert_keys bert_usual_keys;

typedef struct {
    builder *builder;
    uint32_t width;
    uint32_t layers;
    float epsilon;
    activation activation;
    bool has_norm_biases;   /* As in builder_bias. It starts true. */
    attend_whole_op attend; /* With its sizes, values and scale. */
    value_id hidden;
    summary_kind summary;
} bert;

/* Reads the settings and makes the values. A folder's names go without `body` in front from here
 * on, if they have it. */
bert bert_open(builder *b, const bert_keys *keys, const char *body, names word_table);

/* Set the model's trained context first. */
const rope *bert_rope(const bert *m);
row_norm bert_norm(const bert *m, names name);
/* Norms the stream where it is. */
void bert_emit_norm(const bert *m, names name);
/* The two values' widths give the matrix its shape. */
projection bert_projection(const bert *m, names name, value_id input, value_id output,
                           bool has_bias);
void bert_emit_projection(const bert *m, value_id input, projection part);
/* Queries, keys and values from one matrix. */
void bert_emit_fused_qkv(const bert *m, names name, row_norm norm, bool has_bias);
/* Ends a layer; the last one with the pooling. */
void bert_end_layer(const bert *m);
/* Ends the head of a reranker: the one score that `name` makes of norm(input). */
void bert_emit_score(const bert *m, names name, value_id input, row_norm norm);

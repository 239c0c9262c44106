/* Attention, a block of the batch at a time, fused where the device can. */
#pragma once

#include "backend/ggml/common/graph.h"

/* Its tensors are matrices, with all the heads of a row or cell side by side. */
typedef struct {
    node *queries;
    node *keys;
    node *values;
    uint32_t latent_size; /* If not 0, the values are so much of each key, and `values` is NULL. */
    uint32_t heads;
    uint32_t kv_heads;
    float scale;
    float score_cap;
    node *sinks;
    node *row_sinks;
    const weight *bias_table; /* These two are a query_bias. */
    node *bias_shares;
    const position_bias *bias;
    selection selection;
    node *entries; /* Their pool, or NULL. */
    uint32_t entry_ratio;

    /* Once it is narrowed to a block. */
    node *mask;
    node *bias_rows;
} attention;

/* A block's part of a pool in which a page is that many rows. */
node *block_pages(translation *self, node *pool, size_t page_rows, uint32_t index);
/* The batch has blocks for the pattern. */
node *attended(translation *self, attention call, attention_pattern pattern);
/* For an op_translator. */
size_t attention_tensors(const batch *work, const op *current);

/* The weights and ops of one of Inkling's layers. inkling.c arranges them in blocks and passes. */
#pragma once

#include "model/builder/decoder.h"

/* What a layer reads. Without a loop, a sliding layer's first three are the same. */
enum {
    INPUT_QUERY,
    INPUT_KEY,
    INPUT_VALUE,
    INPUT_EXPERTS,
    INPUT_COUNT
};

/* All of a layer that has weights, which are read once for all its passes. */
typedef struct {
    bool slides;
    uint32_t inputs; /* How many its attention has. */
    const weight *queries[INPUT_COUNT];
    op_list attention; /* Each of these two ends by filtering its result into a block's sum. */
    op_list experts;
    const weight *message_queries[INPUT_COUNT];
    op_list gates[INPUT_COUNT];
} layer_parts;

typedef struct {
    decoder blocks;
    uint32_t block_layers;
    uint32_t loop_start;
    uint32_t loop_end;
    uint32_t passes;
    uint32_t gate_rank;
    uint32_t taps;
    value_id inputs[INPUT_COUNT]; /* The first and the last are the stream. */
    value_id message;
    layer_parts *layers;
    const weight *final_query;
} inkling;

/* Fills `m->layers[index]`. */
void inkling_read_layer(const inkling *m, uint32_t index);

/* A required cap or threshold. */
float inkling_read_limit(source *files, names key);
const weight *inkling_read_queries(const inkling *m, names name, uint32_t rows);
void inkling_emit_part(builder *b, value_id input, row_norm norm, projection part);

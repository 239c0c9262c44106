/* What Qwen4 takes from Qwen3.5. */
#pragma once

#include "model/builder/decoder.h"

#define QWEN35_DEFAULTS                                                                            \
    "\"max_position_embeddings\": 32768, \"head_dim\": 256, \"partial_rotary_factor\": 0.25,"      \
    " \"mrope_section\": [11, 11, 10], \"linear_conv_kernel_dim\": 4,"                             \
    " \"linear_key_head_dim\": 128, \"linear_value_head_dim\": 128, \"linear_num_key_heads\": 16," \
    " \"linear_num_value_heads\": 32"

typedef enum {
    QWEN35,
    QWEN35_MOE,
    QWEN3_NEXT
} qwen_generation;

typedef struct {
    decoder blocks;
    qwen_generation kind;
    attend_op attend; /* All that the layers of each kind have in common. */
    delta_op delta;
} qwen_hybrid;

/* Fills in all but the `kind`. False if there is no table: build no further. */
bool qwen35_open(qwen_hybrid *h, builder *b);
bool qwen35_layer_is_recurrent(source *files, uint32_t index);
/* The whole block, from this norm of its input. */
void qwen35_emit_delta(const qwen_hybrid *h, row_norm norm);

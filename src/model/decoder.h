/* The pre-norm transformer decoder that most families are, and the few ways in which they vary. */
#pragma once

#include "model/builder.h"

typedef struct {
    rope_pairing pairing;
    bool qkv_bias; /* What the config says; see builder_bias. */
    bool output_bias;
    bool mlp_bias;
    bool head_norms; /* Each query and key head is normed. */
    uint32_t window; /* The positions that a sliding layer attends. 0 means that none slides. */
    uint32_t first_sliding_layer; /* Unless the settings list each layer's type. */
} decoder_style;

/* The size of a sliding window; 0 for none. */
uint32_t decoder_read_window(builder *b);
/* Emits the whole tower, and sets the model's trained context. */
void decoder_build(builder *b, const decoder_style *style);

/* The blocks that the Gemmas share. `branch` is a value as wide as the stream. */
#pragma once

#include "model/builder/decoder.h"

#define GEMMA_AFTER_FEED_FORWARD NAMES("post_feedforward_layernorm", "post_ffw_norm")
#define GEMMA_DEFAULTS                                                                \
    "\"hidden_size\": 2304, \"intermediate_size\": 9216, \"num_attention_heads\": 8," \
    " \"num_key_value_heads\": 4, \"head_dim\": 256, \"tie_word_embeddings\": true"

/* decoder_open, and the input ops. */
bool gemma_open(decoder *d, builder *b, decoder_style style);
/* stream = (stream + norm(branch)) * scale, where a scale of 0 means none. */
void gemma_emit_residual(const decoder *d, names norm, value_id branch, float scale);
void gemma_emit_attention(const decoder *d, attend_op attend, value_id branch);
/* Leaves its result in `branch`. */
void gemma_emit_feed_forward(const decoder *d, uint32_t hidden_width, value_id branch);
void gemma_emit_head(decoder *d);

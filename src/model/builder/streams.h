/* A decoder whose stream is several residual streams. Its blocks then read `input` and write
 * `output`, which lie beside the streams. */
#pragma once

#include "model/builder/decoder.h"

/* Widens the stream of a decoder that has just been opened to the number that `key` gives, and
 * emits the input ops, which start each with the token's embedding. Returns that number. */
uint32_t streams_open(decoder *d, names key);

/* An op that norms each stream of a value by itself, with one gain for them all. */
combine_op streams_norm(const decoder *d, names gain, value_id input, value_id output);

/* ---- Manifold-constrained hyper-connections, under DeepSeek-V4's names ---- */

/* Emits the collapse before a block, which is "attn" or "ffn", and returns the op to emit after
 * it. */
op streams_emit_scored(const decoder *d, const char *block);
/* Emits the collapse before the head: by scores, or else the mean. */
void streams_emit_last(const decoder *d, bool by_scores);

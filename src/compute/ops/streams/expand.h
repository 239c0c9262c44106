/* From one vector into several residual streams. */
#pragma once

#include "compute/parts/streams.h"

#define EXPAND_MAX_ROUNDS 64
#define EXPAND_LEAST_MATCH 1e-6f

typedef enum {
    EXPAND_COPIED, /* stream = input */
    EXPAND_GATED,  /* stream += 2 * gate * input, where `gates` has a number for each stream. */
    /* stream = sigmoid(sign(m) * sqrt(max(|m|, LEAST_MATCH))) * input. `gates` is as wide as the
     * output, and m is the sum of the stream's part of it, over the root of that part's width. */
    EXPAND_MATCHED,
    /* stream = 2 * sigmoid(score * scale + bias) * input, plus a share of each stream as it was.
     * The shares that leave a stream start as the softmax of their scores, plus epsilon. Sinkhorn's
     * iteration then divides those that enter each stream, and those that leave each, in turn by
     * their sum plus epsilon: `rounds` times the first, and once less the second. */
    EXPAND_SCORED,
} expand_kind;

typedef struct {
    value_id input; /* As wide as one stream. */
    value_id output;
    expand_kind kind;
    value_id gates; /* Not the output. */
    stream_scores scores;
    uint32_t rounds;
} expand_op;

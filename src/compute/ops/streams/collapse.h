/* From several residual streams to one. */
#pragma once

#include "compute/parts/streams.h"

typedef enum {
    COLLAPSE_MEAN,
    COLLAPSE_GATED,  /* A share is an element of `gates`, which is as wide as the input. */
    COLLAPSE_SCORED, /* A share is sigmoid(score * scale + bias) + epsilon. */
} collapse_kind;

/* output = the sum of share * stream, over the streams of `input` in order. */
typedef struct {
    value_id input;
    value_id output; /* As wide as one stream. */
    collapse_kind kind;
    value_id gates;
    stream_scores scores;
} collapse_op;

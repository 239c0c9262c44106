/* Pooling each group of positions into its entry; see selection.h. */
#pragma once

#include "compute/parts/selection.h"

/* In a row that ends a group, each element of the output is the mean of that element of the group's
 * inputs, under the softmax of gate + bias. In other rows the output means nothing, but is finite.
 * What an unfinished group has so far waits in the tower's recurrent group. */
typedef struct {
    value_id input;
    value_id gates;
    value_id output;
    uint32_t ratio;
    /* A row for each position of a group, as wide as the input. With NULL there are no gates
     * either, and the mean is plain. */
    const weight *biases;
    /* The input is twice as wide as the output. Its second half counts for the row's own group,
     * and its first half for the next. */
    bool overlaps;
} compress_op;

#define COMPRESS_CHANNELS 64

/* Each COMPRESS_CHANNELS of the output are a head of the state, which holds running means: that of
 * the row's own group, and with overlap that of the next. The journal has an input and gates for
 * each. */
typedef struct {
    float highest[COMPRESS_CHANNELS]; /* Of the scores. */
    float total[COMPRESS_CHANNELS];   /* Of exp(score - highest); 0 before the first. */
    float sum[COMPRESS_CHANNELS];     /* Of the inputs under those weights. */
} running_mean;

typedef struct {
    float inputs[COMPRESS_CHANNELS];
    float gates[COMPRESS_CHANNELS];
} compress_record;

static inline size_t compress_means(const compress_op *compress)
{
    return compress->overlaps ? 2 : 1;
}

static inline size_t compress_state_floats(const compress_op *compress)
{
    return compress_means(compress) * sizeof(running_mean) / sizeof(float);
}

static inline size_t compress_record_floats(const compress_op *compress)
{
    return compress_means(compress) * sizeof(compress_record) / sizeof(float);
}

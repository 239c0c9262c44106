/* What the ops on several residual streams have in common. */
#pragma once

#include "backend/cpu/common/rows.h"
#include "base/exp.h"
#include "compute/parts/streams.h"

typedef struct {
    value_rows rows;
    const float *scales;
    const float *biases;
} loaded_scores;

static inline loaded_scores scores_load(const workspace *space, const stream_scores *scores)
{
    return (loaded_scores){space->values[scores->value],
                           weight_set_vector(&space->weights, scores->scales),
                           weight_set_vector(&space->weights, scores->biases)};
}

/* With its part's scale, and its bias. */
static inline float stream_score(const loaded_scores *scores, size_t row, size_t part, size_t index)
{
    return scores->rows.floats[row * scores->rows.stride + index] * scores->scales[part] +
           scores->biases[index];
}

static inline float sigmoid_f32(float x)
{
    return 1 / (1 + exp_f32(-x));
}

static inline void add_share(float *restrict sums, float share, const float *restrict stream,
                             size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] += share * stream[i];
}

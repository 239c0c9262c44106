/* What the ops on several residual streams have in common. */
#pragma once

#include "backend/ggml/common/graph.h"

/* [count, rows]: the scores of one part, from `first` on, with its scale and their biases. */
static inline node *scores_part(translation *self, const stream_scores *scores, size_t part,
                                size_t first, size_t count)
{
    node *scale = columns_slice(self, weights_floats(self->weights, scores->scales), part, 1);
    node *biases = columns_slice(self, weights_floats(self->weights, scores->biases), first, count);
    node *own = columns_slice(self, self->values[scores->value], first, count);
    return ggml_add(self->context, ggml_mul(self->context, own, scale), biases);
}

/* From [streams, rows] to [1, streams, rows], which multiplies whole streams. */
static inline node *as_shares(translation *self, node *numbers)
{
    return heads_split(self, numbers, (size_t)numbers->ne[0]);
}

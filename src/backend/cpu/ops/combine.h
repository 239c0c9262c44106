/* The ops that have no matrix and treat each row alone, OP_EMBED and OP_COMBINE, and the norm that
 * other ops start with. */
#pragma once

#include "backend/cpu/common/workspace.h"

static inline loaded_norm norm_load(const workspace *space, row_norm norm)
{
    return (loaded_norm){norm.kind, norm.epsilon, weight_set_vector(&space->weights, norm.gain),
                         weight_set_vector(&space->weights, norm.bias)};
}

/* A row of the value, normed. It may be in the worker's scratch. */
static inline const float *norm_apply(const workspace *space, const loaded_norm *norm,
                                      value_id value, uint32_t row, uint32_t worker)
{
    const float *input = workspace_row(space, value, row);
    if (norm->kind == NORM_NONE)
        return input;
    float *normed = workspace_private(space, worker);
    space->kernels->normalise(norm, input, space->widths[value], normed);
    return normed;
}

scratch_size rowwise_scratch(const workspace *space, const op *current, uint32_t rows);
void rowwise_run(const workspace *space, const op *current);

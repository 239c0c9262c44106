/* What ops do to each row by itself: sharing the rows out, norming them, and turning their heads.
 */
#pragma once

#include "backend/cpu/common/workspace.h"

typedef void row_task(const void *context, uint32_t row, uint32_t worker);

/* Calls `task` for every row. A thread takes `together` neighbours at a time. */
void rows_run(const workspace *space, uint32_t together, row_task *task, const void *context);

typedef void columns_task(const void *context, uint32_t row, size_t first, size_t end);

/* Calls `task` for all `width` columns of every row, which are cut up if rows are few. */
void columns_run(const workspace *space, size_t width, columns_task *task, const void *context);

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

/* Makes the angles ready for head_turn. It takes NULL, and so does that. */
void rows_find_turns(const workspace *space, const rope *rotation);

static inline void head_turn(const workspace *space, const rope *rotation, size_t row, float *head)
{
    if (!rotation)
        return;
    const float *cosines = space->turns->floats + row * 2 * rotation->pairs;
    rope_apply(rotation, cosines, cosines + rotation->pairs, head);
}

static inline void head_turn_back(const workspace *space, const rope *rotation, size_t row,
                                  float *head)
{
    const float *cosines = space->turns->floats + row * 2 * rotation->pairs;
    rope_apply_back(rotation, cosines, cosines + rotation->pairs, head);
}

/* As at a place that may be no row's. */
static inline void head_turn_to(const rope *rotation, step_place place, float *head)
{
    if (!rotation)
        return;
    float cosines[MAX_HEAD_SIZE / 2];
    float sines[MAX_HEAD_SIZE / 2];
    rope_turns_by_axis(rotation, place.axes, cosines, sines);
    rope_apply(rotation, cosines, sines, head);
}

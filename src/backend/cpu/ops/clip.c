#include <math.h>

#include "backend/cpu/common/rows.h"

enum {
    TASK_ROWS = 8
};

typedef struct {
    const workspace *space;
    const clip_op *op;
    const float *scales;
} clip_call;

static void clip_row(const void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const clip_call *call = context;
    const workspace *space = call->space;
    const clip_op *clip = call->op;
    size_t width = space->widths[clip->value];
    size_t size = width / clip->heads;
    float *values = workspace_row(space, clip->value, row);
    float growth = clip_growth(clip, space->places[row].position);
    if (call->scales)
        weigh_floats(values, call->scales, width);
    for (float *head = values; head < values + width; head += size) {
        float length = sqrtf(space->kernels->dot(head, head, size)) + CLIP_EPSILON;
        float factor = length > clip->limit ? clip->limit / length * growth : growth;
        for (size_t i = 0; i < size; i++)
            head[i] *= factor;
    }
}

static void run(const workspace *space, const op *current)
{
    clip_call call = {space, &current->clip,
                      weight_set_vector(&space->weights, current->clip.scales)};
    rows_run(space, TASK_ROWS, clip_row, &call);
}

const cpu_op cpu_clip = {.run = run};

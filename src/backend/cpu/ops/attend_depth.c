/* A source's norm is one number, so it goes into the scores and shares, and no row is normed. */
#include <math.h>

#include "backend/cpu/common/rows.h"
#include "base/exp.h"

enum {
    TASK_ROWS = 4
};

typedef struct {
    const workspace *space;
    const attend_depth_op *op;
    size_t width;
    const float *queries[DEPTH_MAX_QUERIES];
} depth_call;

typedef struct {
    const float *values;
    float scale; /* Norms it. */
} depth_source;

static void query_run(const depth_call *call, const depth_source *sources, const float *query,
                      float *restrict sums)
{
    size_t width = call->width;
    uint32_t count = call->op->source_count;
    float shares[DEPTH_MAX_SOURCES];
    float highest = -INFINITY;
    for (uint32_t i = 0; i < count; i++) {
        shares[i] = call->space->kernels->dot(query, sources[i].values, width) * sources[i].scale /
                    sqrtf((float)width);
        highest = MAX(highest, shares[i]);
    }
    float total = 0;
    for (uint32_t i = 0; i < count; i++) {
        shares[i] = exp_f32(shares[i] - highest);
        total += shares[i];
    }
    memset(sums, 0, width * sizeof *sums);
    for (uint32_t i = 0; i < count; i++) {
        const float *restrict values = sources[i].values;
        float factor = shares[i] / total * sources[i].scale;
        for (size_t at = 0; at < width; at++)
            sums[at] += values[at] * factor;
    }
}

static void attend_row(const void *context, uint32_t row, uint32_t worker)
{
    const depth_call *call = context;
    const workspace *space = call->space;
    const attend_depth_op *attend = call->op;
    depth_source sources[DEPTH_MAX_SOURCES];
    for (uint32_t i = 0; i < attend->source_count; i++) {
        const float *values = workspace_row(space, attend->sources[i], row);
        float mean = space->kernels->dot(values, values, call->width) / (float)call->width;
        sources[i] = (depth_source){values, 1 / sqrtf(mean + attend->epsilon)};
    }
    float *sums = workspace_private(space, worker);
    for (uint32_t i = 0; i < attend->query_count; i++) {
        query_run(call, sources, call->queries[i], sums);
        memcpy(workspace_row(space, attend->queries[i].output, row), sums,
               call->width * sizeof *sums);
    }
}

static scratch_size scratch(const workspace *space, const op *current, uint32_t rows)
{
    (void)rows;
    size_t width = space->widths[current->attend_depth.sources[0]];
    return (scratch_size){.private_bytes = width * sizeof(float)};
}

static void run(const workspace *space, const op *current)
{
    const attend_depth_op *attend = &current->attend_depth;
    depth_call call = {.space = space, .op = attend, .width = space->widths[attend->sources[0]]};
    for (uint32_t i = 0; i < attend->query_count; i++)
        call.queries[i] = weight_set_vector(&space->weights, attend->queries[i].query);
    rows_run(space, TASK_ROWS, attend_row, &call);
}

const cpu_op cpu_attend_depth = {scratch, run};

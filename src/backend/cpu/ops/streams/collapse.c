#include "backend/cpu/common/streams.h"

typedef struct {
    const workspace *space;
    const collapse_op *op;
    loaded_scores scores;
} collapse_call;

static void add_gated(float *restrict sums, const float *restrict gates,
                      const float *restrict stream, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] += gates[i] * stream[i];
}

static void collapse_columns(const void *context, uint32_t row, size_t first, size_t end)
{
    const collapse_call *call = context;
    const workspace *space = call->space;
    const collapse_op *collapse = call->op;
    size_t width = space->widths[collapse->output];
    size_t streams = space->widths[collapse->input] / width;
    float *sums = workspace_row(space, collapse->output, row) + first;
    memset(sums, 0, (end - first) * sizeof *sums);
    for (size_t stream = 0, at = first; stream < streams; stream++, at += width) {
        const float *input = workspace_row(space, collapse->input, row) + at;
        float share = 1 / (float)streams;
        if (collapse->kind == COLLAPSE_SCORED)
            share =
                sigmoid_f32(stream_score(&call->scores, row, 0, stream)) + collapse->scores.epsilon;
        if (collapse->kind == COLLAPSE_GATED)
            add_gated(sums, workspace_row(space, collapse->gates, row) + at, input, end - first);
        else
            add_share(sums, share, input, end - first);
    }
}

static void run(const workspace *space, const op *current)
{
    const collapse_op *collapse = &current->collapse;
    collapse_call call = {space, collapse, scores_load(space, &collapse->scores)};
    columns_run(space, space->widths[collapse->output], collapse_columns, &call);
}

const cpu_op cpu_collapse = {.run = run};

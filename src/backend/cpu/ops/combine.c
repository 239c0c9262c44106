#include "backend/cpu/common/rows.h"

enum {
    TASK_ROWS = 8
};

typedef struct {
    const workspace *space;
    const combine_op *op;
    loaded_norm norm;
} combine_call;

static inline void join_floats(join_kind join, float *restrict values, const float *operand,
                               size_t stride, size_t count)
{
    for (size_t i = 0; join == JOIN_ADD && i < count; i++)
        values[i] += operand[i * stride];
    for (size_t i = 0; join == JOIN_MULTIPLY && i < count; i++)
        values[i] *= operand[i * stride];
}

static void bound_floats(value_bounds bounds, float *restrict values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        float raised = values[i] < bounds.least ? bounds.least : values[i];
        values[i] = raised > bounds.most ? bounds.most : raised;
    }
}

static void parts_normalise(const combine_call *call, const float *input, size_t width,
                            float *values)
{
    size_t size = width / MAX(call->op->norm_parts, 1);
    loaded_norm norm = call->norm;
    for (size_t at = 0; at < width; at += size) {
        norm.gain = call->norm.gain ? call->norm.gain + at : NULL;
        call->space->kernels->normalise(&norm, input + at, (uint32_t)size, values + at);
    }
}

static void combine_row(const void *context, uint32_t row, uint32_t worker)
{
    const combine_call *call = context;
    const workspace *space = call->space;
    const combine_op *combine = call->op;
    size_t width = space->widths[combine->output];
    float *restrict values = workspace_private(space, worker);
    const float *input = workspace_row(space, combine->input, row);
    if (call->norm.kind == NORM_NONE)
        memcpy(values, input, width * sizeof *values);
    else
        parts_normalise(call, input, width, values);
    space->kernels->activate(combine->activation, values, round_up(width, PANEL_MAX_ROWS));

    const float *operand = workspace_row(space, combine->operand, row);
    size_t parts = space->widths[combine->operand];
    if (parts == width)
        join_floats(combine->join, values, operand, 1, width);
    for (size_t i = 0; combine->join != JOIN_NONE && parts < width && i < parts; i++)
        join_floats(combine->join, values + i * (width / parts), operand + i, 0, width / parts);
    scale_floats(values, combine->scale, width);
    if (combine->bounds.apply)
        bound_floats(combine->bounds, values, width);
    memcpy(workspace_row(space, combine->output, row), values, width * sizeof *values);
}

static scratch_size scratch(const workspace *space, const op *current, uint32_t rows)
{
    (void)rows;
    size_t floats = round_up(space->widths[current->combine.output], PANEL_MAX_ROWS);
    return (scratch_size){.private_bytes = floats * sizeof(float)};
}

static void run(const workspace *space, const op *current)
{
    combine_call call = {space, &current->combine, norm_load(space, current->combine.norm)};
    rows_run(space, TASK_ROWS, combine_row, &call);
}

const cpu_op cpu_combine = {scratch, run};

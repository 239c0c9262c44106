#include "backend/cpu/ops/combine.h"

#include "base/numeric.h"

enum {
    TASK_ROWS = 8
};

typedef struct {
    const workspace *space;
    const op *op;
    uint32_t width;
    loaded_norm norm;
} rowwise_plan;

static uint32_t width_of(const workspace *space, const op *current)
{
    return space
        ->widths[current->kind == OP_EMBED ? current->embed.output : current->combine.output];
}

static void scale_floats(float *values, float scale, size_t count)
{
    for (size_t i = 0; scale != 0 && i < count; i++)
        values[i] *= scale;
}

static void embed_row(const rowwise_plan *plan, uint32_t row, float *spare)
{
    const embed_op *embed = &plan->op->embed;
    float *output = workspace_row(plan->space, embed->output, row);
    const float *given = embed_given(embed, &plan->space->places[row]);
    if (given) {
        memcpy(output, given, plan->width * sizeof *output);
        return;
    }
    float *found = embed->accumulate ? spare : output;
    weight_decode(embed->table, embed_table_row(embed, &plan->space->places[row]), found);
    scale_floats(found, embed->scale, plan->width);
    if (embed->accumulate)
        add_floats(output, found, plan->width);
}

static void combine_row(const rowwise_plan *plan, uint32_t row, float *restrict values)
{
    const workspace *space = plan->space;
    const combine_op *combine = &plan->op->combine;
    size_t width = plan->width;
    const float *input = workspace_row(space, combine->input, row);
    if (plan->norm.kind == NORM_NONE)
        memcpy(values, input, width * sizeof *values);
    else
        space->kernels->normalise(&plan->norm, input, plan->width, values);
    space->kernels->activate(combine->activation, values, round_up(width, PANEL_MAX_ROWS));

    const float *operand = workspace_row(space, combine->operand, row);
    size_t stride = space->widths[combine->operand] > 1;
    for (size_t i = 0; combine->join == JOIN_ADD && i < width; i++)
        values[i] += operand[i * stride];
    for (size_t i = 0; combine->join == JOIN_MULTIPLY && i < width; i++)
        values[i] *= operand[i * stride];
    scale_floats(values, combine->scale, width);
    memcpy(workspace_row(space, combine->output, row), values, width * sizeof *values);
}

static void run_rows(void *context, uint32_t task, uint32_t worker)
{
    const rowwise_plan *plan = context;
    float *spare = workspace_private(plan->space, worker);
    uint32_t end = MIN((task + 1) * TASK_ROWS, plan->space->rows);
    for (uint32_t row = task * TASK_ROWS; row < end; row++) {
        if (plan->op->kind == OP_EMBED)
            embed_row(plan, row, spare);
        else
            combine_row(plan, row, spare);
    }
}

scratch_size rowwise_scratch(const workspace *space, const op *current, uint32_t rows)
{
    (void)rows;
    return (scratch_size){0, round_up(width_of(space, current), PANEL_MAX_ROWS) * sizeof(float)};
}

void rowwise_run(const workspace *space, const op *current)
{
    rowwise_plan plan = {.space = space, .op = current, .width = width_of(space, current)};
    if (current->kind == OP_COMBINE)
        plan.norm = norm_load(space, current->combine.norm);
    thread_pool_run(space->threads, (uint32_t)divide_up(space->rows, TASK_ROWS), run_rows, &plan);
}

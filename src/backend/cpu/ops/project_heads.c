/* A task is one head for one band of rows, and prepares its own inputs, since no other task has
 * the same. Only when that leaves threads idle are a head's panels dealt out too. */
#include "backend/cpu/common/matrix_product.h"

enum {
    TASKS_A_THREAD = 2
};

typedef struct {
    const workspace *space;
    const project_heads_op *op;
    matrix_product by;
    uint32_t band_tokens;
    uint32_t task_panels;
    uint32_t head_tasks;
    panel_grouping grouping;
} heads_plan;

/* The prepared inputs follow this much of a worker's scratch. */
static size_t product_bytes(const matrix_product *product)
{
    return round_up(product_private_bytes(product), LINE_BYTES);
}

static void run_task(void *context, uint32_t index, uint32_t worker)
{
    const heads_plan *plan = context;
    const workspace *space = plan->space;
    const project_heads_op *project = plan->op;
    const matrix_product *by = &plan->by;
    uint32_t first_panel = index % plan->head_tasks * plan->task_panels;
    uint32_t head = index / plan->head_tasks % project->heads;
    uint32_t first_row = index / plan->head_tasks / project->heads * plan->band_tokens;
    band part = {0, MIN(plan->band_tokens, space->rows - first_row), head};
    size_t input_at = (size_t)head * (by->columns + project->kept);
    size_t output_at = (size_t)head * (by->rows + project->kept);

    float *sums = workspace_private(space, worker);
    uint8_t *prepared = (uint8_t *)sums + product_bytes(by);
    for (uint32_t token = 0; token < part.tokens; token++) {
        const float *input = workspace_row(space, project->input, first_row + token) + input_at;
        float *output = workspace_row(space, project->output, first_row + token) + output_at;
        product_prepare(by, prepared, part, token, input);
        if (first_panel == 0)
            copy_floats(output + by->rows, input + by->columns, project->kept);
    }

    size_t width = space->kernels->panel_rows;
    uint32_t panels = MIN(plan->task_panels, by->panels - first_panel);
    for (uint32_t i = 0; i < grouping_count(plan->grouping, panels); i++) {
        panel_numbers group = grouping_find(plan->grouping, first_panel, panels, i);
        product_multiply(space, by, prepared, part, group, worker, sums);
        const float *from = sums;
        for (size_t member = 0; member < group.count; member++) {
            size_t at = (group.first + member * group.step) * width;
            for (size_t row = first_row; row < first_row + part.tokens; row++, from += width)
                copy_floats(workspace_row(space, project->output, row) + output_at + at, from,
                            MIN(width, by->rows - at));
        }
    }
}

static scratch_size scratch(const workspace *space, const op *current, uint32_t rows)
{
    matrix_product by = product_load(space, current->project_heads.matrices, NULL);
    return (scratch_size){0, product_bytes(&by) + MIN(rows, BAND_TOKENS) * by.token_bytes};
}

static void run(const workspace *space, const op *current)
{
    const project_heads_op *project = &current->project_heads;
    heads_plan plan = {.space = space,
                       .op = project,
                       .by = product_load(space, project->matrices, NULL),
                       .band_tokens = band_size(space->rows)};
    uint32_t tasks = (uint32_t)divide_up(space->rows, plan.band_tokens) * project->heads;
    size_t cuts = divide_up((size_t)thread_pool_size(space->threads) * TASKS_A_THREAD, tasks);
    plan.task_panels = (uint32_t)divide_up(plan.by.panels, cuts);
    plan.head_tasks = (uint32_t)divide_up(plan.by.panels, plan.task_panels);
    plan.grouping = grouping_choose(&plan.by, space->rows, plan.task_panels);
    thread_pool_run(space->threads, tasks * plan.head_tasks, run_task, &plan);
}

const cpu_op cpu_project_heads = {scratch, run};

#include "backend/cpu/common/product_plan.h"

#include "backend/cpu/common/rows.h"

enum {
    PREPARE_TOKENS = 4
};

void product_plan_start(product_plan *plan, const workspace *space, value_id input, row_norm norm,
                        uint32_t tokens)
{
    *plan = (product_plan){.space = space,
                           .input = input,
                           .norm = norm_load(space, norm),
                           .tokens = tokens,
                           .band_tokens = band_size(tokens)};
}

const placed_product *product_plan_add(product_plan *plan, const weight *matrix, const weight *bias)
{
    placed_product *added = &plan->products[plan->product_count++];
    *added = (placed_product){.by = product_load(plan->space, matrix, bias)};
    for (const placed_product *earlier = plan->products; earlier < added; earlier++) {
        if (earlier->by.kernel == added->by.kernel) {
            added->prepared = earlier->prepared;
            return added;
        }
    }
    added->prepares = true;
    added->prepared = plan->prepared_bytes;
    plan->prepared_bytes += plan->tokens * added->by.token_bytes;
    return added;
}

void product_plan_add_target(product_plan *plan, product_target added)
{
    plan->targets[plan->target_count++] = added;
    plan->panels += added.main->by.panels;
}

static band band_at(const product_plan *plan, uint32_t index)
{
    uint32_t first = index * plan->band_tokens;
    return (band){.first = first, .tokens = MIN(plan->band_tokens, plan->tokens - first)};
}

static void prepare_token(const void *context, uint32_t token, uint32_t worker)
{
    const product_plan *plan = context;
    const float *input = norm_apply(plan->space, &plan->norm, plan->input, token, worker);
    band part = band_at(plan, token / plan->band_tokens);
    for (uint32_t i = 0; i < plan->product_count; i++) {
        const placed_product *product = &plan->products[i];
        if (product->prepares)
            product_prepare(&product->by, plan->space->shared + product->prepared, part, token,
                            input);
    }
}

/* A task is one panel of one target, for one band. */
static void multiply_panel(void *context, uint32_t task, uint32_t worker)
{
    const product_plan *plan = context;
    const workspace *space = plan->space;
    band part = band_at(plan, task / plan->panels);
    size_t panel = task % plan->panels;
    const product_target *goal = plan->targets;
    for (; panel >= goal->main->by.panels; goal++)
        panel -= goal->main->by.panels;

    size_t width = space->kernels->panel_rows;
    float *sums = workspace_private(space, worker);
    /* A panel's outputs are a line in each of many rows, which the hardware does not foresee. */
    for (size_t token = 0; token < part.tokens; token++)
        __builtin_prefetch(workspace_row(space, goal->output, part.first + token) + panel * width,
                           1, 2);
    product_multiply(space, &goal->main->by, space->shared + goal->main->prepared, part, panel,
                     worker, sums);
    if (goal->gate) {
        float *gates = sums + part.tokens * width;
        product_multiply(space, &goal->gate->by, space->shared + goal->gate->prepared, part, panel,
                         worker, gates);
        space->kernels->gate(goal->activation, gates, sums, part.tokens * width);
    } else {
        space->kernels->activate(goal->activation, sums, part.tokens * width);
    }
    size_t count = MIN(width, goal->main->by.rows - panel * width);
    for (size_t token = 0; token < part.tokens; token++) {
        float *output = workspace_row(space, goal->output, part.first + token) + panel * width;
        if (goal->accumulate)
            add_floats(output, sums + token * width, count);
        else
            copy_floats(output, sums + token * width, count);
    }
}

scratch_size product_plan_scratch(const product_plan *plan)
{
    size_t bytes = 0;
    for (uint32_t i = 0; i < plan->product_count; i++)
        bytes = MAX(bytes, product_private_bytes(&plan->products[i].by));
    return (scratch_size){plan->prepared_bytes, bytes};
}

void product_plan_run(product_plan *plan)
{
    uint32_t bands = (uint32_t)divide_up(plan->tokens, plan->band_tokens);
    rows_run(plan->space, PREPARE_TOKENS, prepare_token, plan);
    thread_pool_run(plan->space->threads, bands * plan->panels, multiply_panel, plan);
}

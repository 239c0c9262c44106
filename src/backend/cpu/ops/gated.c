#include "backend/cpu/common/product_plan.h"

static void make_plan(product_plan *plan, const workspace *space, const gated_op *gated,
                      uint32_t rows)
{
    product_plan_start(plan, space, gated->input, gated->norm, rows);
    const placed_product *gate = product_plan_add(plan, gated->gate, gated->gate_bias);
    const placed_product *up = product_plan_add(plan, gated->up, gated->up_bias);
    product_plan_add_target(plan,
                            (product_target){up, gate, gated->output, false, gated->activation});
}

static scratch_size scratch(const workspace *space, const op *current, uint32_t rows)
{
    product_plan plan;
    make_plan(&plan, space, &current->gated, rows);
    return product_plan_scratch(&plan);
}

static void run(const workspace *space, const op *current)
{
    product_plan plan;
    make_plan(&plan, space, &current->gated, space->rows);
    product_plan_run(&plan);
}

const cpu_op cpu_gated = {scratch, run};

#include "backend/cpu/common/product_plan.h"

static void make_plan(product_plan *plan, const workspace *space, const project_op *project,
                      uint32_t rows)
{
    product_plan_start(plan, space, project->input, project->norm, rows);
    for (const projection *part = project->parts; part < project->parts + project->part_count;
         part++)
        product_plan_add_target(
            plan, (product_target){product_plan_add(plan, part->matrix, part->bias), NULL,
                                   part->output, part->accumulate, part->activation});
}

static scratch_size scratch(const workspace *space, const op *current, uint32_t rows)
{
    product_plan plan;
    make_plan(&plan, space, &current->project, rows);
    return product_plan_scratch(&plan);
}

static void run(const workspace *space, const op *current)
{
    product_plan plan;
    make_plan(&plan, space, &current->project, space->rows);
    product_plan_run(&plan);
}

const cpu_op cpu_project = {scratch, run};

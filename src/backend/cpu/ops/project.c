#include "backend/cpu/ops/project.h"

#include "backend/cpu/common/matrix_product.h"
#include "backend/cpu/ops/combine.h"
#include "base/numeric.h"

enum {
    PREPARE_TOKENS = 4
};

/* A factor, and where in the scratch the activations lie that were prepared for its type. */
typedef struct {
    matrix_product by;
    size_t prepared;
    bool prepares; /* No earlier factor has the same type. */
} placed_product;

/* Factors that make one value: a projection's matrix, or an up matrix and its gate. */
typedef struct {
    const placed_product *main;
    const placed_product *gate;
    value_id output;
    bool accumulate;
    activation activation;
} target;

typedef struct {
    const workspace *space;
    value_id input;
    loaded_norm norm;
    uint32_t tokens;
    uint32_t band_tokens;
    placed_product products[PROJECT_MAX_PARTS];
    uint32_t product_count;
    target targets[PROJECT_MAX_PARTS];
    uint32_t target_count;
    uint32_t panels;
    size_t prepared_bytes;
} product_plan;

static const placed_product *add_product(product_plan *plan, const weight *matrix, const weight *bias)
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

static void add_target(product_plan *plan, target added)
{
    plan->targets[plan->target_count++] = added;
    plan->panels += added.main->by.panels;
}

static void make_plan(product_plan *plan, const workspace *space, const op *product,
                      uint32_t tokens)
{
    const gated_op *gated = product->kind == OP_GATED ? &product->gated : NULL;
    *plan = (product_plan){.space = space,
                           .input = gated ? gated->input : product->project.input,
                           .norm = norm_load(space, gated ? gated->norm : product->project.norm),
                           .tokens = tokens,
                           .band_tokens = band_size(tokens)};
    if (gated) {
        const placed_product *gate = add_product(plan, gated->gate, gated->gate_bias);
        const placed_product *up = add_product(plan, gated->up, gated->up_bias);
        add_target(plan, (target){up, gate, gated->output, false, gated->activation});
        return;
    }
    for (uint32_t i = 0; i < product->project.part_count; i++) {
        const projection *part = &product->project.parts[i];
        add_target(plan, (target){add_product(plan, part->matrix, part->bias), NULL, part->output,
                                  part->accumulate, part->activation});
    }
}

static band band_at(const product_plan *plan, uint32_t index)
{
    uint32_t first = index * plan->band_tokens;
    return (band){.first = first, .tokens = MIN(plan->band_tokens, plan->tokens - first)};
}

static void prepare_tokens(void *context, uint32_t task, uint32_t worker)
{
    const product_plan *plan = context;
    uint32_t end = MIN((task + 1) * PREPARE_TOKENS, plan->tokens);
    for (uint32_t token = task * PREPARE_TOKENS; token < end; token++) {
        const float *input = norm_apply(plan->space, &plan->norm, plan->input, token, worker);
        band part = band_at(plan, token / plan->band_tokens);
        for (uint32_t i = 0; i < plan->product_count; i++) {
            const placed_product *product = &plan->products[i];
            if (product->prepares)
                product_prepare(&product->by, plan->space->shared + product->prepared, part, token, input);
        }
    }
}

/* A task is one panel of one target, for one band. */
static void multiply_panel(void *context, uint32_t task, uint32_t worker)
{
    const product_plan *plan = context;
    const workspace *space = plan->space;
    band part = band_at(plan, task / plan->panels);
    size_t panel = task % plan->panels;
    const target *goal = plan->targets;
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

scratch_size products_scratch(const workspace *space, const op *product, uint32_t rows)
{
    product_plan plan;
    make_plan(&plan, space, product, rows);
    size_t bytes = 0;
    for (uint32_t i = 0; i < plan.product_count; i++)
        bytes = MAX(bytes, product_private_bytes(&plan.products[i].by));
    return (scratch_size){plan.prepared_bytes, bytes};
}

void products_run(const workspace *space, const op *product)
{
    product_plan plan;
    make_plan(&plan, space, product, space->rows);
    uint32_t bands = (uint32_t)divide_up(plan.tokens, plan.band_tokens);
    thread_pool_run(space->threads, (uint32_t)divide_up(plan.tokens, PREPARE_TOKENS),
                    prepare_tokens, &plan);
    thread_pool_run(space->threads, bands * plan.panels, multiply_panel, &plan);
}

#include "backend/cpu/common/product_plan.h"

#include <assert.h>

#include "backend/cpu/common/prerequisite.h"
#include "backend/cpu/common/rows.h"

enum {
    PREPARE_TOKENS = 4,
    MOST_SLICES = 4,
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
    added->adapted.terms = term_set_find(&plan->space->terms, matrix);
    if (added->adapted.terms)
        added->adapted.stride = term_product_stride(added->adapted.terms);
    plan->reduced_floats += added->adapted.stride;
    plan->private_bytes =
        MAX(plan->private_bytes, round_up(product_private_bytes(&added->by), LINE_BYTES));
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
    assert(added.output != plan->input); /* One worker may write while another still prepares. */
    plan->targets[plan->target_count++] = added;
    plan->panels += added.main->by.panels;
}

static band band_at(const product_plan *plan, uint32_t index)
{
    uint32_t first = index * plan->band_tokens;
    return (band){.first = first, .tokens = MIN(plan->band_tokens, plan->tokens - first)};
}

static uint32_t band_count(const product_plan *plan)
{
    return (uint32_t)divide_up(plan->tokens, plan->band_tokens);
}

/* The shared scratch has a prerequisite for each band, and with adapters a second; then what those
 * reduce the tokens to; and then the activations. */
static size_t prerequisite_bytes(const product_plan *plan)
{
    return (plan->reduced_floats ? 2 : 1) * sizeof(prerequisite) * band_count(plan);
}

static size_t prepared_offset(const product_plan *plan)
{
    return prerequisite_bytes(plan) + plan->tokens * plan->reduced_floats * sizeof(float);
}

/* A single token each worker prepares for itself, which is sooner done than waiting for another's.
 */
static uint8_t *prepared_for(const product_plan *plan, uint32_t worker)
{
    if (plan->tokens == 1)
        return (uint8_t *)workspace_private(plan->space, worker) + plan->private_bytes;
    return plan->space->shared + prepared_offset(plan);
}

typedef struct {
    const product_plan *plan;
    band part;
} band_input;

static void prepare_tokens(void *context, uint32_t index, uint32_t worker)
{
    const band_input *input = context;
    const product_plan *plan = input->plan;
    for (uint32_t i = index * PREPARE_TOKENS;
         i < MIN((index + 1) * PREPARE_TOKENS, input->part.tokens); i++) {
        uint32_t token = input->part.first + i;
        const float *values = norm_apply(plan->space, &plan->norm, plan->input, token, worker);
        for (const placed_product *product = plan->products;
             product < plan->products + plan->product_count; product++) {
            if (product->prepares)
                product_prepare(&product->by, prepared_for(plan, worker) + product->prepared,
                                input->part, token, values);
        }
    }
}

/* The parts go by product, so that neighbours with one adapter find its factor in the cache. */
static void reduce_token(void *context, uint32_t index, uint32_t worker)
{
    const band_input *input = context;
    const product_plan *plan = input->plan;
    const term_product *adapted =
        &plan->products[index / plan->slices / input->part.tokens].adapted;
    uint32_t token = input->part.first + index / plan->slices % input->part.tokens;
    if (adapted->terms && plan->space->places[token].span->adapters.count > 0)
        term_product_reduce(plan->space, adapted, token,
                            norm_apply(plan->space, &plan->norm, plan->input, token, worker),
                            index % plan->slices, plan->slices);
}

static band band_prepare(const product_plan *plan, uint32_t index, uint32_t worker)
{
    band_input input = {plan, band_at(plan, index)};
    if (plan->tokens > 1)
        prerequisite_meet((prerequisite *)plan->space->shared + index,
                          (uint32_t)divide_up(input.part.tokens, PREPARE_TOKENS), prepare_tokens,
                          &input, worker);
    else if (workspace_first_visit(plan->space, worker))
        prepare_tokens(&input, 0, worker);
    if (plan->slices > 0)
        prerequisite_meet((prerequisite *)plan->space->shared + band_count(plan) + index,
                          plan->product_count * input.part.tokens * plan->slices, reduce_token,
                          &input, worker);
    return input.part;
}

/* A panel's outputs are a line or two in each of many rows, which other threads have read last. */
static void panel_claim(const workspace *space, const product_target *goal, band part, size_t panel)
{
    size_t width = space->kernels->panel_rows;
    for (size_t token = 0; token < part.tokens; token++)
        prefetch_to_write(workspace_row(space, goal->output, part.first + token) + panel * width,
                          width * sizeof(float));
}

static void panel_write(const workspace *space, const product_target *goal, band part, size_t panel,
                        const float *sums)
{
    size_t width = space->kernels->panel_rows;
    size_t count = MIN(width, goal->main->by.rows - panel * width);
    for (size_t token = 0; token < part.tokens; token++) {
        float *output = workspace_row(space, goal->output, part.first + token) + panel * width;
        if (goal->accumulate)
            add_floats(output, sums + token * width, count);
        else
            copy_floats(output, sums + token * width, count);
    }
}

static void sums_make(const product_plan *plan, const placed_product *product, band part,
                      panel_numbers group, uint32_t worker, float *sums)
{
    const workspace *space = plan->space;
    if (plan->slices > 0)
        term_product_fetch(space, &product->adapted, part, group);
    product_multiply(space, &product->by, prepared_for(plan, worker) + product->prepared, part,
                     group, worker, sums);
    if (plan->slices > 0)
        term_product_expand(space, &product->adapted, part, group, sums);
}

/* A task is one group of one target's panels, for one band. */
static void multiply_group(void *context, uint32_t task, uint32_t worker)
{
    const product_plan *plan = context;
    const workspace *space = plan->space;
    band part = band_prepare(plan, task / plan->groups, worker);
    uint32_t index = task % plan->groups;
    const product_target *goal = plan->targets;
    for (; index >= grouping_count(plan->grouping, goal->main->by.panels); goal++)
        index -= grouping_count(plan->grouping, goal->main->by.panels);
    panel_numbers group = grouping_find(plan->grouping, 0, goal->main->by.panels, index);

    size_t width = space->kernels->panel_rows;
    size_t floats = part.tokens * width;
    float *sums = workspace_private(space, worker);
    for (size_t i = 0; i < group.count; i++)
        panel_claim(space, goal, part, group.first + i * group.step);
    sums_make(plan, goal->main, part, group, worker, sums);
    if (goal->gate) {
        float *gates = sums + group.count * floats;
        sums_make(plan, goal->gate, part, group, worker, gates);
        space->kernels->gate(goal->activation, gates, sums, group.count * floats);
    } else {
        space->kernels->activate(goal->activation, sums, group.count * floats);
    }
    for (size_t i = 0; i < group.count; i++)
        panel_write(space, goal, part, group.first + i * group.step, sums + i * floats);
}

scratch_size product_plan_scratch(const product_plan *plan)
{
    return (scratch_size){prepared_offset(plan) + plan->prepared_bytes,
                          plan->private_bytes + plan->prepared_bytes / plan->tokens};
}

static void terms_place(product_plan *plan, uint32_t threads)
{
    plan->slices = (uint32_t)MIN(divide_up(threads, plan->tokens), MOST_SLICES);
    float *next = (float *)(plan->space->shared + prerequisite_bytes(plan));
    for (uint32_t i = 0; i < plan->product_count; i++) {
        plan->products[i].adapted.reduced = next;
        next += plan->tokens * plan->products[i].adapted.stride;
    }
}

void product_plan_run(product_plan *plan)
{
    thread_pool *threads = plan->space->threads;
    plan->grouping = grouping_choose(&plan->products[0].by, plan->tokens,
                                     plan->panels / thread_pool_size(threads));
    for (uint32_t i = 0; i < plan->target_count; i++)
        plan->groups += grouping_count(plan->grouping, plan->targets[i].main->by.panels);
    if (plan->space->has_adapters && plan->reduced_floats > 0)
        terms_place(plan, thread_pool_size(threads));
    memset(plan->space->shared, 0, prerequisite_bytes(plan));
    thread_pool_run(threads, band_count(plan) * plan->groups, multiply_group, plan);
}

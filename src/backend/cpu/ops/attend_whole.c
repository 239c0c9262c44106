/* Attention's task is a block of one span's queries for one head. It lays each segment's keys and
 * values out as pages of floats in its own scratch, and from there on uses the kernel of paged
 * attention. Segments start at the span's first row, so neither company nor blocks change a bit. */
#include "backend/cpu/ops/attend_whole.h"

#include "base/numeric.h"

enum {
    BLOCK_QUERIES = 256 /* Enough to pay for laying out a segment. */
};

typedef struct {
    uint32_t first_row;
    uint32_t rows;
} block;

typedef struct {
    const workspace *space;
    const attend_whole_op *op;
    kv_layout layout;
    size_t partial_floats;
    block *blocks;
    uint32_t block_count;
} whole_plan;

static whole_plan plan_start(const workspace *space, const attend_whole_op *attend)
{
    uint32_t width = space->kernels->panel_rows;
    kv_layout layout = {.key_type = KV_F32,
                        .value_type = KV_F32,
                        .width = width,
                        .head_size = attend->head_size,
                        .padded_size = (uint32_t)round_up(attend->head_size, width),
                        .values = attend->head_size * PAGE_TOKENS * sizeof(float)};
    layout.bytes = layout.values + layout.padded_size * PAGE_TOKENS * sizeof(float);
    return (whole_plan){.space = space,
                        .op = attend,
                        .layout = layout,
                        .partial_floats = PARTIAL_VALUES + layout.padded_size,
                        .blocks = (block *)space->shared};
}

static float *head_of(const whole_plan *plan, value_id value, size_t row, size_t head)
{
    return workspace_row(plan->space, value, row) + head * plan->op->head_size;
}

static void lay_out_row(const whole_plan *plan, size_t row, size_t head, size_t slot, uint8_t *page)
{
    size_t width = plan->layout.width;
    size_t size = plan->layout.head_size;
    const float *key = head_of(plan, plan->op->key, row, head);
    const float *value = head_of(plan, plan->op->value, row, head);
    float *keys = (float *)page + slot / width * size * width + slot % width;
    for (size_t i = 0; i < size; i++)
        keys[i * width] = key[i];
    float *values = (float *)(page + plan->layout.values) + slot * width;
    for (size_t at = 0; at < size; at += width)
        copy_floats(values + at * PAGE_TOKENS, value + at, MIN(width, size - at));
}

/* The queries of a block against the `count` positions from `start` on, which `job` has pages of.
 */
static void attend_segment(const whole_plan *plan, segment_job *job, block queries, size_t head,
                           uint32_t start, uint32_t count, float *totals)
{
    float *later = totals + BLOCK_QUERIES * plan->partial_floats;
    for (uint32_t first = 0; first < queries.rows; first += SEGMENT_MAX_QUERIES) {
        float *total = totals + first * plan->partial_floats;
        job->count = MIN(queries.rows - first, SEGMENT_MAX_QUERIES);
        for (uint32_t i = 0; i < job->count; i++) {
            uint32_t row = queries.first_row + first + i;
            job->queries[i].values = head_of(plan, plan->op->query, row, head);
            job->queries[i].end = count;
            job->queries[i].partial = (start == 0 ? total : later) + i * plan->partial_floats;
            job->queries[i].biases = position_bias_of(&plan->op->bias, head);
            job->queries[i].distance = (int32_t)start - (int32_t)plan->space->places[row].position;
        }
        plan->space->kernels->attend(job);
        for (size_t i = 0; start > 0 && i < job->count; i++)
            plan->space->kernels->merge(total + i * plan->partial_floats,
                                        later + i * plan->partial_floats, plan->layout.padded_size);
    }
}

/* A worker's scratch holds a segment's pages, a block's totals, and then one job's partials. */
static void attend_block(void *context, uint32_t task, uint32_t worker)
{
    const whole_plan *plan = context;
    block queries = plan->blocks[task / plan->op->heads];
    size_t head = task % plan->op->heads;
    const step_row *place = &plan->space->places[queries.first_row];
    uint32_t span_start = queries.first_row - place->position;
    uint8_t *pages = (uint8_t *)workspace_private(plan->space, worker);
    float *totals = (float *)(pages + SEGMENT_PAGES * plan->layout.bytes);
    segment_job job = {
        .layout = plan->layout, .scale = plan->op->scale, .bias_reach = plan->op->bias.reach};
    for (size_t i = 0; i < SEGMENT_PAGES; i++)
        job.pages[i] = job.ahead_of_keys[i] = job.ahead_of_values[i] =
            pages + i * plan->layout.bytes;

    for (uint32_t start = 0; start < place->span->rows; start += SEGMENT_TOKENS) {
        uint32_t count = MIN(place->span->rows - start, SEGMENT_TOKENS);
        for (uint32_t at = 0; at < count; at++)
            lay_out_row(plan, span_start + start + at, head, at % PAGE_TOKENS,
                        pages + at / PAGE_TOKENS * plan->layout.bytes);
        attend_segment(plan, &job, queries, head, start, count, totals);
    }
    for (size_t query = 0; query < queries.rows; query++) {
        const float *total = totals + query * plan->partial_floats;
        float *output = head_of(plan, plan->op->output, queries.first_row + query, head);
        float inverse = 1 / total[PARTIAL_TOTAL];
        for (size_t i = 0; i < plan->op->head_size; i++)
            output[i] = total[PARTIAL_VALUES + i] * inverse;
    }
}

static void turn_row(void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const whole_plan *plan = context;
    const attend_whole_op *attend = plan->op;
    float cosines[MAX_HEAD_SIZE / 2], sines[MAX_HEAD_SIZE / 2];
    rope_turns_by_axis(attend->rope, plan->space->places[row].place.axes, cosines, sines);
    for (size_t head = 0; head < attend->heads; head++) {
        rope_apply(attend->rope, cosines, sines, head_of(plan, attend->query, row, head));
        rope_apply(attend->rope, cosines, sines, head_of(plan, attend->key, row, head));
    }
}

scratch_size attend_whole_scratch(const workspace *space, const op *current, uint32_t rows)
{
    whole_plan plan = plan_start(space, &current->attend_whole);
    size_t partials = (BLOCK_QUERIES + SEGMENT_MAX_QUERIES) * plan.partial_floats;
    return (scratch_size){rows * sizeof(block),
                          SEGMENT_PAGES * plan.layout.bytes + partials * sizeof(float)};
}

void attend_whole_run(const workspace *space, const op *current)
{
    whole_plan plan = plan_start(space, &current->attend_whole);
    if (plan.op->rope)
        thread_pool_run(space->threads, space->rows, turn_row, &plan);
    for (uint32_t row = 0, rows; row < space->rows; row += rows) {
        const step_row *place = &space->places[row];
        size_t left = place->span->rows - place->position;
        rows = (uint32_t)divide_up(left, divide_up(left, BLOCK_QUERIES));
        plan.blocks[plan.block_count++] = (block){row, rows};
    }
    thread_pool_run(space->threads, plan.block_count * plan.op->heads, attend_block, &plan);
}

/* ---- Pooling ---- */

scratch_size pool_scratch(const workspace *space, const op *current, uint32_t rows)
{
    (void)space;
    (void)current;
    (void)rows;
    return (scratch_size){0};
}

static void pool_span(const workspace *space, pool_op pool, size_t first_row, size_t rows)
{
    size_t width = space->widths[pool.value];
    float *restrict last = workspace_row(space, pool.value, first_row + rows - 1);
    for (size_t row = 0; row + 1 < rows; row++) {
        const float *restrict other = workspace_row(space, pool.value, first_row + row);
        if (pool.kind == POOLING_FIRST) {
            memcpy(last, other, width * sizeof *last);
            return;
        }
        for (size_t i = 0; i < width; i++)
            last[i] = pool.kind == POOLING_MEAN ? last[i] + other[i] : MAX(last[i], other[i]);
    }
    for (size_t i = 0; pool.kind == POOLING_MEAN && i < width; i++)
        last[i] /= (float)rows;
}

void pool_run(const workspace *space, const op *current)
{
    for (uint32_t row = 0; row < space->rows; row += space->places[row].span->rows)
        pool_span(space, current->pool, row, space->places[row].span->rows);
}

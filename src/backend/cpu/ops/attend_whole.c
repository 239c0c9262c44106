/* A task is a block of one span's queries for one head. It lays each segment's keys and
 * values out as pages of floats in its own scratch, and from there on uses the kernel of paged
 * attention. Segments start at the span's first row, so neither company nor blocks change a bit. */
#include "backend/cpu/common/rows.h"

enum {
    BLOCK_QUERIES = 256, /* Enough to pay for laying out a segment. */
    ROWS_AHEAD = 8,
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
    loaded_norm query_norm;
    loaded_norm key_norm;
    loaded_norm value_norm;
} whole_plan;

static whole_plan plan_start(const workspace *space, const attend_whole_op *attend)
{
    kv_shape shape = {attend->kv_heads, attend->key_size, attend->value_size};
    kv_layout layout = kv_layout_of(shape, KV_F32, KV_F32);
    return (whole_plan){.space = space,
                        .op = attend,
                        .layout = layout,
                        .partial_floats = partial_floats(attend->value_size),
                        .blocks = (block *)space->shared};
}

static float *head_of(const whole_plan *plan, value_id value, size_t row, size_t head, size_t size)
{
    return workspace_row(plan->space, value, row) + head * size;
}

static void lay_out_row(const whole_plan *plan, size_t row, size_t kv_head, size_t slot,
                        uint8_t *page)
{
    const attend_whole_op *attend = plan->op;
    if (row + ROWS_AHEAD < plan->space->rows) {
        prefetch_to_read(head_of(plan, attend->key, row + ROWS_AHEAD, kv_head, attend->key_size),
                         attend->key_size * sizeof(float));
        prefetch_to_read(
            head_of(plan, attend->value, row + ROWS_AHEAD, kv_head, attend->value_size),
            attend->value_size * sizeof(float));
    }
    kv_page_write(&plan->layout, page, (uint32_t)slot,
                  head_of(plan, attend->key, row, kv_head, attend->key_size),
                  head_of(plan, attend->value, row, kv_head, attend->value_size));
}

static position_range row_range(const whole_plan *plan, uint32_t row)
{
    return attend_whole_range(plan->op->window, &plan->space->places[row]);
}

/* The queries of a block against the segment from position `start` on, which `job` has pages of. A
 * query's first segment goes straight to its total, and the others are merged into that. */
static void attend_segment(const whole_plan *plan, segment_job *job, block queries, size_t head,
                           uint32_t start, float *totals)
{
    float *later = totals + BLOCK_QUERIES * plan->partial_floats;
    float *job_totals[SEGMENT_MAX_QUERIES];
    for (uint32_t query = 0; query < queries.rows;) {
        for (job->count = 0; query < queries.rows && job->count < SEGMENT_MAX_QUERIES; query++) {
            uint32_t row = queries.first_row + query;
            position_range seen = row_range(plan, row);
            if (seen.first >= start + SEGMENT_TOKENS || seen.end <= start)
                continue;
            uint32_t i = job->count++;
            job_totals[i] = totals + query * plan->partial_floats;
            job->queries[i].values = head_of(plan, plan->op->query, row, head, plan->op->key_size);
            job->queries[i].first = MAX(seen.first, start) - start;
            job->queries[i].end = MIN(seen.end - start, SEGMENT_TOKENS);
            job->queries[i].partial =
                seen.first >= start ? job_totals[i] : later + i * plan->partial_floats;
            job->queries[i].biases = position_bias_of(&plan->op->bias, head);
            job->queries[i].distance = (int32_t)start - (int32_t)plan->space->places[row].position;
        }
        uint32_t count = job->count;
        if (count > 0)
            plan->space->kernels->attend(job);
        for (uint32_t i = 0; i < count; i++) {
            if (job->queries[i].partial != job_totals[i])
                plan->space->kernels->merge(job_totals[i], job->queries[i].partial,
                                            plan->layout.padded_size);
        }
    }
}

/* A worker's scratch holds a segment's pages, a block's totals, and then one job's partials. */
static void attend_block(void *context, uint32_t task, uint32_t worker)
{
    const whole_plan *plan = context;
    const attend_whole_op *attend = plan->op;
    block queries = plan->blocks[task / attend->heads];
    size_t head = task % attend->heads;
    size_t kv_head = head / (attend->heads / attend->kv_heads);
    uint32_t span_start = queries.first_row - plan->space->places[queries.first_row].position;
    uint8_t *pages = (uint8_t *)workspace_private(plan->space, worker);
    float *totals = (float *)(pages + SEGMENT_PAGES * plan->layout.bytes);
    segment_job job = {
        .layout = plan->layout, .scale = attend->scale, .bias_reach = attend->bias.reach};
    for (size_t i = 0; i < SEGMENT_PAGES; i++)
        job.pages[i] = pages + i * plan->layout.bytes;

    uint32_t first = row_range(plan, queries.first_row).first;
    uint32_t end = row_range(plan, queries.first_row + queries.rows - 1).end;
    for (uint32_t start = first - first % SEGMENT_TOKENS; start < end; start += SEGMENT_TOKENS) {
        for (uint32_t at = MAX(first, start) - start; at < MIN(end - start, SEGMENT_TOKENS); at++)
            lay_out_row(plan, span_start + start + at, kv_head, at % PAGE_TOKENS,
                        pages + at / PAGE_TOKENS * plan->layout.bytes);
        attend_segment(plan, &job, queries, head, start, totals);
    }
    for (size_t query = 0; query < queries.rows; query++) {
        const float *total = totals + query * plan->partial_floats;
        float *output =
            head_of(plan, attend->output, queries.first_row + query, head, attend->value_size);
        float inverse = 1 / total[PARTIAL_TOTAL];
        for (size_t i = 0; i < attend->value_size; i++)
            output[i] = total[PARTIAL_VALUES + i] * inverse;
    }
}

static void prepare_head(const whole_plan *plan, const loaded_norm *norm, const rope *rotation,
                         uint32_t row, float *head, size_t size)
{
    if (norm->kind != NORM_NONE)
        plan->space->kernels->normalise(norm, head, size, head);
    head_turn(plan->space, rotation, row, head);
}

static void prepare_row(const void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const whole_plan *plan = context;
    const attend_whole_op *attend = plan->op;
    size_t size = attend->key_size;
    for (size_t head = 0; head < attend->heads; head++)
        prepare_head(plan, &plan->query_norm, attend->rope, row,
                     head_of(plan, attend->query, row, head, size), size);
    for (size_t head = 0; head < attend->kv_heads; head++) {
        prepare_head(plan, &plan->key_norm, attend->rope, row,
                     head_of(plan, attend->key, row, head, size), size);
        prepare_head(plan, &plan->value_norm, NULL, row,
                     head_of(plan, attend->value, row, head, attend->value_size),
                     attend->value_size);
    }
}

static scratch_size scratch(const workspace *space, const op *current, uint32_t rows)
{
    whole_plan plan = plan_start(space, &current->attend_whole);
    size_t partials = (BLOCK_QUERIES + SEGMENT_MAX_QUERIES) * plan.partial_floats;
    return (scratch_size){rows * sizeof(block),
                          SEGMENT_PAGES * plan.layout.bytes + partials * sizeof(float)};
}

static void run(const workspace *space, const op *current)
{
    whole_plan plan = plan_start(space, &current->attend_whole);
    rows_find_turns(space, plan.op->rope);
    plan.query_norm = norm_load(space, plan.op->query_norm);
    plan.key_norm = norm_load(space, plan.op->key_norm);
    plan.value_norm = norm_load(space, plan.op->value_norm);
    if (plan.op->rope || plan.query_norm.kind || plan.key_norm.kind || plan.value_norm.kind)
        rows_run(space, 1, prepare_row, &plan);
    for (uint32_t row = 0, rows; row < space->rows; row += rows) {
        const step_row *place = &space->places[row];
        size_t left = place->span->rows - place->position;
        rows = (uint32_t)divide_up(left, divide_up(left, BLOCK_QUERIES));
        plan.blocks[plan.block_count++] = (block){row, rows};
    }
    thread_pool_run(space->threads, plan.block_count * plan.op->heads, attend_block, &plan);
}

const cpu_op cpu_attend_whole = {scratch, run};

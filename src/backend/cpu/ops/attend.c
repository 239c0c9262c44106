/* A tile is a few neighbouring rows of one span. With one KV head it makes a task, whose queries
 * all go over a segment while that is in the cache. When that gives too few tasks, as it does for
 * one long stream, each segment is a task and their results are merged afterwards. The segments
 * and the order of merging are the same both ways, and so are the bits. */
#include "backend/cpu/ops/attend.h"

#include "backend/cpu/ops/combine.h"
#include "base/exp.h"
#include "base/numeric.h"

enum {
    STORE_ROWS = 16,
    TILE_QUERIES = 96,
    TASKS_A_THREAD = 8,
    SPLIT_BYTES = 32 << 20, /* Room for the results of segments that run as tasks. */
};

typedef struct {
    uint32_t first_row;
    uint32_t rows;
} tile;

typedef struct {
    const attention_call *call;
    uint32_t group_heads; /* Query heads to a KV head. */
    loaded_norm query_norm;
    loaded_norm key_norm;
    loaded_norm value_norm;
    const float *sinks;
    size_t partial_floats;
    tile *tiles;
    uint32_t tile_count;
    uint32_t most_queries; /* In any tile, for one KV head. */
    uint32_t most_segments;
    float *partials; /* [task][segment][query] */
} attention_plan;

static uint8_t *head_part(const attention_call *call, const step_span *span, size_t kv_head,
                          uint32_t page_number)
{
    page_id page = step_pages(call->work)[span->tables[call->group] + page_number];
    return page_store_page(call->store, call->group, page) + call->layer_offset +
           kv_head * call->layout.bytes;
}

/* ---- Storing keys and values ---- */

static void normalise_head(const attention_call *call, const loaded_norm *norm, float *head)
{
    if (norm->kind != NORM_NONE)
        call->space->kernels->normalise(norm, head, call->op->head_size, head);
}

static void prepare_heads(const attention_call *call, const loaded_norm *norm, uint32_t row,
                          float *heads, uint32_t count)
{
    const attend_op *attend = call->op;
    for (size_t i = 0; i < count; i++) {
        float *head = heads + i * attend_query_stride(attend);
        normalise_head(call, norm, head);
        if (attend->rope) {
            const float *cosines = call->turns + (size_t)row * 2 * attend->rope->pairs;
            rope_apply(attend->rope, cosines, cosines + attend->rope->pairs, head);
        }
    }
}

/* A task is some rows of one KV head, so that threads seldom write to the same page part. */
static void store_rows(void *context, uint32_t task, uint32_t worker)
{
    (void)worker;
    const attention_plan *plan = context;
    const attention_call *call = plan->call;
    const attend_op *attend = call->op;
    uint32_t blocks = (uint32_t)divide_up(call->space->rows, STORE_ROWS);
    size_t kv_head = task / blocks;
    size_t at = kv_head * attend->head_size;
    uint32_t first = task % blocks * STORE_ROWS;
    for (uint32_t row = first; row < MIN(first + STORE_ROWS, call->space->rows); row++) {
        step_row place = call->rows[row];
        float *queries = workspace_row(call->space, attend->query, row) +
                         kv_head * plan->group_heads * attend_query_stride(attend);
        if (attend->mode != ATTEND_STORE)
            prepare_heads(call, &plan->query_norm, row, queries, plan->group_heads);
        if (!attend_stores(attend))
            continue;
        float *key = workspace_row(call->space, attend->key, row) + at;
        float *value = workspace_row(call->space, attend->value, row) + at;
        prepare_heads(call, &plan->key_norm, row, key, 1);
        normalise_head(call, &plan->value_norm, value);
        kv_page_write(&call->layout,
                      head_part(call, place.span, kv_head, place.position / PAGE_TOKENS),
                      place.position % PAGE_TOKENS, key, value);
    }
}

/* ---- Attending ---- */

/* One tile with one KV head. Its queries are numbered row by row, then head by head. */
typedef struct {
    const attention_plan *plan;
    tile rows;
    size_t kv_head;
    uint32_t first; /* The positions that any of its rows sees. */
    uint32_t end;
} head_tile;

static position_range row_range(const attention_call *call, uint32_t row)
{
    return attend_range(call->op, &call->state, &call->rows[row]);
}

static head_tile head_tile_at(const attention_plan *plan, uint32_t task)
{
    tile rows = plan->tiles[task % plan->tile_count];
    return (head_tile){plan, rows, task / plan->tile_count,
                       row_range(plan->call, rows.first_row).first,
                       row_range(plan->call, rows.first_row + rows.rows - 1).end};
}

static position_range visible_range(const head_tile *task, uint32_t query)
{
    return row_range(task->plan->call, task->rows.first_row + query / task->plan->group_heads);
}

static float *query_head(const head_tile *task, value_id value, uint32_t query)
{
    const attention_call *call = task->plan->call;
    uint32_t heads = task->plan->group_heads;
    size_t stride = value == call->op->query ? attend_query_stride(call->op) : call->op->head_size;
    return workspace_row(call->space, value, task->rows.first_row + query / heads) +
           (task->kv_head * heads + query % heads) * stride;
}

/* The first job on a segment fetches its values, and the next segment's keys, ahead of use. */
static void find_pages(const head_tile *task, uint32_t segment, segment_job *job)
{
    const attention_call *call = task->plan->call;
    const step_span *span = call->rows[task->rows.first_row].span;
    for (uint32_t i = 0; i < SEGMENT_PAGES; i++) {
        uint32_t page = segment * SEGMENT_PAGES + i;
        if (page < task->first / PAGE_TOKENS || page * PAGE_TOKENS >= task->end)
            continue;
        job->pages[i] = head_part(call, span, task->kv_head, page);
        job->ahead_of_keys[i] = job->pages[i] + call->layout.values;
        if ((page + SEGMENT_PAGES) * PAGE_TOKENS < task->end)
            job->ahead_of_values[i] = head_part(call, span, task->kv_head, page + SEGMENT_PAGES);
        else if (task->kv_head + 1 < call->op->kv_heads)
            job->ahead_of_values[i] = job->pages[i] + call->layout.bytes;
        else
            job->ahead_of_values[i] = job->ahead_of_keys[i];
    }
}

/* Leaves a partial result for each query that sees any of the segment. */
static void attend_segment(const head_tile *task, uint32_t segment, float *partials)
{
    const attention_call *call = task->plan->call;
    uint32_t queries = task->rows.rows * task->plan->group_heads;
    size_t job_queries = divide_up(queries, divide_up(queries, SEGMENT_MAX_QUERIES));
    uint32_t start = segment * SEGMENT_TOKENS;
    segment_job job = {
        .layout = call->layout, .scale = call->op->scale, .score_cap = call->op->score_cap};
    job.bias_reach = call->op->bias.reach;
    find_pages(task, segment, &job);
    for (uint32_t query = 0; query < queries; query++) {
        position_range seen = visible_range(task, query);
        if (seen.first < start + SEGMENT_TOKENS && seen.end > start) {
            job.queries[job.count].values = query_head(task, call->op->query, query);
            job.queries[job.count].first = MAX(seen.first, start) - start;
            job.queries[job.count].end = MIN(seen.end - start, SEGMENT_TOKENS);
            job.queries[job.count].biases =
                position_bias_of(&call->op->bias, task->kv_head * task->plan->group_heads +
                                                      query % task->plan->group_heads);
            job.queries[job.count].distance = (int32_t)start - (int32_t)(seen.end - 1);
            job.queries[job.count++].partial = partials + query * task->plan->partial_floats;
        }
        if (job.count == job_queries || (job.count && query == queries - 1)) {
            call->space->kernels->attend(&job);
            job.count = 0;
        }
    }
}

static float sink_share(const head_tile *task, uint32_t query, const float *total)
{
    const attention_plan *plan = task->plan;
    size_t head = task->kv_head * plan->group_heads + query % plan->group_heads;
    return plan->sinks ? exp_f32(plan->sinks[head] - total[PARTIAL_HIGHEST]) : 0;
}

static void gates_apply(float *restrict output, const float *restrict query, size_t size)
{
    for (size_t i = 0; i < size; i++)
        output[i] /= 1 + exp_f32(-query[size + i]);
}

/* Folds a segment's partial results into the running ones, and writes out those that end here. */
static void merge_segment(const head_tile *task, uint32_t segment, const float *partials,
                          float *running)
{
    const attention_call *call = task->plan->call;
    size_t floats = task->plan->partial_floats;
    for (uint32_t query = 0; query < task->rows.rows * task->plan->group_heads; query++) {
        position_range seen = visible_range(task, query);
        uint32_t first_segment = seen.first / SEGMENT_TOKENS;
        uint32_t last_segment = (seen.end - 1) / SEGMENT_TOKENS;
        float *total = running + query * floats;
        if (segment == first_segment)
            memcpy(total, partials + query * floats, floats * sizeof *total);
        else if (segment > first_segment && segment <= last_segment)
            call->space->kernels->merge(total, partials + query * floats, call->layout.padded_size);
        if (segment != last_segment)
            continue;
        float *output = query_head(task, call->op->output, query);
        float inverse = 1 / (total[PARTIAL_TOTAL] + sink_share(task, query, total));
        for (size_t i = 0; i < call->op->head_size; i++)
            output[i] = total[PARTIAL_VALUES + i] * inverse;
        if (call->op->gated)
            gates_apply(output, query_head(task, call->op->query, query), call->op->head_size);
    }
}

static float *split_partials(const attention_plan *plan, size_t task, size_t nth_segment)
{
    return plan->partials +
           (task * plan->most_segments + nth_segment) * plan->most_queries * plan->partial_floats;
}

static void run_split_segment(void *context, uint32_t index, uint32_t worker)
{
    (void)worker;
    const attention_plan *plan = context;
    head_tile task = head_tile_at(plan, index / plan->most_segments);
    uint32_t segment = task.first / SEGMENT_TOKENS + index % plan->most_segments;
    if (segment * SEGMENT_TOKENS < task.end)
        attend_segment(&task, segment, split_partials(plan, 0, index));
}

static void run_head_tile(void *context, uint32_t index, uint32_t worker)
{
    const attention_plan *plan = context;
    head_tile task = head_tile_at(plan, index);
    float *running = workspace_private(plan->call->space, worker);
    float *partials = running + plan->most_queries * plan->partial_floats;
    uint32_t first_segment = task.first / SEGMENT_TOKENS;
    for (uint32_t segment = first_segment; segment * SEGMENT_TOKENS < task.end; segment++) {
        if (plan->partials)
            partials = split_partials(plan, index, segment - first_segment);
        else
            attend_segment(&task, segment, partials);
        merge_segment(&task, segment, partials, running);
    }
}

/* ---- Planning ---- */

static uint32_t tile_rows(const attend_op *attend)
{
    return MAX(TILE_QUERIES / (attend->heads / attend->kv_heads), 1);
}

static size_t tiles_bytes(uint32_t rows)
{
    return round_up(rows * sizeof(tile), 64);
}

static void list_tiles(attention_plan *plan)
{
    const attention_call *call = plan->call;
    uint32_t most_rows = tile_rows(call->op);
    for (uint32_t row = 0, rows; row < call->space->rows; row += rows) {
        rows = 1;
        if (call->outputs_only && !call->rows[row].is_output)
            continue;
        while (rows < most_rows && row + rows < call->space->rows &&
               call->rows[row + rows].span == call->rows[row].span)
            rows++;
        plan->tiles[plan->tile_count++] = (tile){row, rows};
        head_tile task = head_tile_at(plan, plan->tile_count - 1);
        uint32_t segments = (task.end - 1) / SEGMENT_TOKENS - task.first / SEGMENT_TOKENS + 1;
        plan->most_segments = MAX(plan->most_segments, segments);
        plan->most_queries = MAX(plan->most_queries, rows * plan->group_heads);
    }
}

scratch_size attention_scratch(const attend_op *attend, uint32_t rows)
{
    size_t queries = (size_t)tile_rows(attend) * (attend->heads / attend->kv_heads);
    size_t partial_floats = PARTIAL_VALUES + round_up(attend->head_size, PANEL_MAX_ROWS);
    return (scratch_size){tiles_bytes(rows) + SPLIT_BYTES,
                          2 * queries * partial_floats * sizeof(float)};
}

void attention_run(const attention_call *call)
{
    const workspace *space = call->space;
    uint32_t kv_heads = call->op->kv_heads;
    attention_plan plan = {.call = call,
                           .group_heads = call->op->heads / kv_heads,
                           .query_norm = norm_load(space, call->op->query_norm),
                           .key_norm = norm_load(space, call->op->key_norm),
                           .value_norm = norm_load(space, call->op->value_norm),
                           .sinks = weight_set_vector(&space->weights, call->op->sinks),
                           .partial_floats = PARTIAL_VALUES + call->layout.padded_size,
                           .tiles = (tile *)space->shared};
    thread_pool_run(space->threads, kv_heads * (uint32_t)divide_up(space->rows, STORE_ROWS),
                    store_rows, &plan);
    if (call->op->mode == ATTEND_STORE)
        return;

    list_tiles(&plan);
    uint32_t tasks = plan.tile_count * kv_heads;
    uint32_t threads = thread_pool_size(space->threads);
    size_t split_floats =
        (size_t)tasks * plan.most_segments * plan.most_queries * plan.partial_floats;
    if (threads > 1 && tasks < threads * TASKS_A_THREAD && plan.most_segments > 1 &&
        split_floats * sizeof(float) <= SPLIT_BYTES) {
        plan.partials = (float *)(space->shared + tiles_bytes(space->rows));
        thread_pool_run(space->threads, tasks * plan.most_segments, run_split_segment, &plan);
    }
    thread_pool_run(space->threads, tasks, run_head_tile, &plan);
}

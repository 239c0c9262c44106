/* A tile is a few neighbouring rows of one span. With one KV head it makes a task, whose queries
 * all go over a segment while that is in the cache. When that gives too few tasks, as it does for
 * one long stream, each segment is a task and their results are merged afterwards. The segments
 * and the order of merging are the same both ways, and so are the bits. */
#include "backend/cpu/common/rows.h"
#include "base/exp.h"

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
    const workspace *space;
    const attend_op *op;
    kv_layout layout;
    uint32_t group;
    size_t state_offset;  /* In a page. */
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

static uint8_t *head_part(const attention_plan *plan, const step_span *span, size_t kv_head,
                          uint32_t page_number)
{
    page_id page = step_pages(plan->space->work)[span->tables[plan->group] + page_number];
    return page_store_page(plan->space->store, plan->group, page) + plan->state_offset +
           kv_head * plan->layout.bytes;
}

/* ---- Storing keys and values ---- */

static void normalise_head(const attention_plan *plan, const loaded_norm *norm, float *head,
                           uint32_t size)
{
    if (norm->kind != NORM_NONE)
        plan->space->kernels->normalise(norm, head, size, head);
}

static void prepare_heads(const attention_plan *plan, const loaded_norm *norm, uint32_t row,
                          float *heads, uint32_t count)
{
    for (size_t i = 0; i < count; i++) {
        float *head = heads + i * attend_query_stride(plan->op);
        normalise_head(plan, norm, head, plan->op->key_size);
        head_turn(plan->space, plan->op->rope, row, head);
    }
}

/* A task is some rows of one KV head, so that threads seldom write to the same page part. */
static void store_rows(void *context, uint32_t task, uint32_t worker)
{
    (void)worker;
    const attention_plan *plan = context;
    const attend_op *attend = plan->op;
    uint32_t blocks = (uint32_t)divide_up(plan->space->rows, STORE_ROWS);
    size_t kv_head = task / blocks;
    uint32_t first = task % blocks * STORE_ROWS;
    for (uint32_t row = first; row < MIN(first + STORE_ROWS, plan->space->rows); row++) {
        step_row place = plan->space->places[row];
        float *queries = workspace_row(plan->space, attend->query, row) +
                         kv_head * plan->group_heads * attend_query_stride(attend);
        if (attend->mode != ATTEND_STORE)
            prepare_heads(plan, &plan->query_norm, row, queries, plan->group_heads);
        if (!attend_stores(attend))
            continue;
        float *key = workspace_row(plan->space, attend->key, row) + kv_head * attend->key_size;
        float *value =
            workspace_row(plan->space, attend->value, row) + kv_head * attend->value_size;
        prepare_heads(plan, &plan->key_norm, row, key, 1);
        normalise_head(plan, &plan->value_norm, value, attend->value_size);
        kv_page_write(&plan->layout,
                      head_part(plan, place.span, kv_head, place.position / PAGE_TOKENS),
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

static position_range row_range(const attention_plan *plan, uint32_t row)
{
    return attend_range(plan->op->mode, &plan->space->options->tower->groups[plan->group],
                        &plan->space->places[row]);
}

static head_tile head_tile_at(const attention_plan *plan, uint32_t task)
{
    tile rows = plan->tiles[task % plan->tile_count];
    return (head_tile){plan, rows, task / plan->tile_count, row_range(plan, rows.first_row).first,
                       row_range(plan, rows.first_row + rows.rows - 1).end};
}

static position_range visible_range(const head_tile *task, uint32_t query)
{
    return row_range(task->plan, task->rows.first_row + query / task->plan->group_heads);
}

static float *query_head(const head_tile *task, value_id value, uint32_t query)
{
    const attention_plan *plan = task->plan;
    uint32_t heads = plan->group_heads;
    size_t stride = value == plan->op->query ? attend_query_stride(plan->op) : plan->op->value_size;
    return workspace_row(plan->space, value, task->rows.first_row + query / heads) +
           (task->kv_head * heads + query % heads) * stride;
}

/* The first job on a segment fetches its values, and the next segment's keys, ahead of use. */
static void find_pages(const head_tile *task, uint32_t segment, segment_job *job)
{
    const attention_plan *plan = task->plan;
    const step_span *span = plan->space->places[task->rows.first_row].span;
    for (uint32_t i = 0; i < SEGMENT_PAGES; i++) {
        uint32_t page = segment * SEGMENT_PAGES + i;
        if (page < task->first / PAGE_TOKENS || page * PAGE_TOKENS >= task->end)
            continue;
        job->pages[i] = head_part(plan, span, task->kv_head, page);
        job->ahead_of_keys[i] = job->pages[i] + plan->layout.values;
        if ((page + SEGMENT_PAGES) * PAGE_TOKENS < task->end)
            job->ahead_of_values[i] = head_part(plan, span, task->kv_head, page + SEGMENT_PAGES);
        else if (task->kv_head + 1 < plan->op->kv_heads)
            job->ahead_of_values[i] = job->pages[i] + plan->layout.bytes;
        else
            job->ahead_of_values[i] = job->ahead_of_keys[i];
    }
}

/* Leaves a partial result for each query that sees any of the segment. */
static void attend_segment(const head_tile *task, uint32_t segment, float *partials)
{
    const attention_plan *plan = task->plan;
    uint32_t queries = task->rows.rows * plan->group_heads;
    size_t job_queries = divide_up(queries, divide_up(queries, SEGMENT_MAX_QUERIES));
    uint32_t start = segment * SEGMENT_TOKENS;
    segment_job job = {
        .layout = plan->layout, .scale = plan->op->scale, .score_cap = plan->op->score_cap};
    job.bias_reach = plan->op->bias.reach;
    find_pages(task, segment, &job);
    for (uint32_t query = 0; query < queries; query++) {
        position_range seen = visible_range(task, query);
        if (seen.first < start + SEGMENT_TOKENS && seen.end > start) {
            job.queries[job.count].values = query_head(task, plan->op->query, query);
            job.queries[job.count].first = MAX(seen.first, start) - start;
            job.queries[job.count].end = MIN(seen.end - start, SEGMENT_TOKENS);
            job.queries[job.count].biases = position_bias_of(
                &plan->op->bias, task->kv_head * plan->group_heads + query % plan->group_heads);
            job.queries[job.count].distance = (int32_t)start - (int32_t)(seen.end - 1);
            job.queries[job.count++].partial = partials + query * plan->partial_floats;
        }
        if (job.count == job_queries || (job.count && query == queries - 1)) {
            plan->space->kernels->attend(&job);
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

static void gates_apply(float *restrict output, const float *restrict gates, size_t size)
{
    for (size_t i = 0; i < size; i++)
        output[i] /= 1 + exp_f32(-gates[i]);
}

/* Folds a segment's partial results into the running ones, and writes out those that end here. */
static void merge_segment(const head_tile *task, uint32_t segment, const float *partials,
                          float *running)
{
    const attention_plan *plan = task->plan;
    size_t floats = plan->partial_floats;
    for (uint32_t query = 0; query < task->rows.rows * plan->group_heads; query++) {
        position_range seen = visible_range(task, query);
        uint32_t first_segment = seen.first / SEGMENT_TOKENS;
        uint32_t last_segment = (seen.end - 1) / SEGMENT_TOKENS;
        float *total = running + query * floats;
        if (segment == first_segment)
            memcpy(total, partials + query * floats, floats * sizeof *total);
        else if (segment > first_segment && segment <= last_segment)
            plan->space->kernels->merge(total, partials + query * floats, plan->layout.padded_size);
        if (segment != last_segment)
            continue;
        float *output = query_head(task, plan->op->output, query);
        float inverse = 1 / (total[PARTIAL_TOTAL] + sink_share(task, query, total));
        for (size_t i = 0; i < plan->op->value_size; i++)
            output[i] = total[PARTIAL_VALUES + i] * inverse;
        if (plan->op->gated)
            gates_apply(output, query_head(task, plan->op->query, query) + plan->op->key_size,
                        plan->op->value_size);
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
    float *running = workspace_private(plan->space, worker);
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
    uint32_t most_rows = tile_rows(plan->op);
    for (uint32_t row = 0, rows; row < plan->space->rows; row += rows) {
        rows = 1;
        if (plan->space->outputs_only && !plan->space->places[row].is_output)
            continue;
        while (rows < most_rows && row + rows < plan->space->rows &&
               plan->space->places[row + rows].span == plan->space->places[row].span)
            rows++;
        plan->tiles[plan->tile_count++] = (tile){row, rows};
        head_tile task = head_tile_at(plan, plan->tile_count - 1);
        uint32_t segments = (task.end - 1) / SEGMENT_TOKENS - task.first / SEGMENT_TOKENS + 1;
        plan->most_segments = MAX(plan->most_segments, segments);
        plan->most_queries = MAX(plan->most_queries, rows * plan->group_heads);
    }
}

static scratch_size scratch(const workspace *space, const op *current, uint32_t rows)
{
    (void)space;
    const attend_op *attend = &current->attend;
    size_t queries = (size_t)tile_rows(attend) * (attend->heads / attend->kv_heads);
    size_t partial_floats = PARTIAL_VALUES + round_up(attend->value_size, PANEL_MAX_ROWS);
    return (scratch_size){tiles_bytes(rows) + SPLIT_BYTES,
                          2 * queries * partial_floats * sizeof(float)};
}

static attention_plan plan_start(const workspace *space, const op *current)
{
    const attend_op *attend = &current->attend;
    kv_layout layout = workspace_kv_layout(space, attend_kv_shape(attend));
    return (attention_plan){.space = space,
                            .op = attend,
                            .layout = layout,
                            .group = space->options->tower->layers[space->layer].group,
                            .state_offset =
                                space->store->offsets[workspace_state(space, current)].state,
                            .group_heads = attend->heads / attend->kv_heads,
                            .query_norm = norm_load(space, attend->query_norm),
                            .key_norm = norm_load(space, attend->key_norm),
                            .value_norm = norm_load(space, attend->value_norm),
                            .sinks = weight_set_vector(&space->weights, attend->sinks),
                            .partial_floats = PARTIAL_VALUES + layout.padded_size,
                            .tiles = (tile *)space->shared};
}

static void run(const workspace *space, const op *current)
{
    attention_plan plan = plan_start(space, current);
    uint32_t kv_heads = plan.op->kv_heads;
    rows_find_turns(space, plan.op->rope);
    thread_pool_run(space->threads, kv_heads * (uint32_t)divide_up(space->rows, STORE_ROWS),
                    store_rows, &plan);
    if (plan.op->mode == ATTEND_STORE)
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

const cpu_op cpu_attend = {scratch, run};

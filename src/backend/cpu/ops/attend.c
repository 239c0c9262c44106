/* A tile of rows with one KV head makes a task, whose queries all go over a segment while that is
 * in the cache. When that gives too few tasks, as it does for one long stream, each segment is a
 * task, and the last to finish merges their results. The segments and the order of merging are the
 * same both ways, and so are the bits. */
#include "backend/cpu/common/attention_tiles.h"
#include "backend/cpu/common/prerequisite.h"
#include "backend/cpu/common/rows.h"
#include "base/exp.h"
#include "compute/parts/hadamard.h"

enum {
    STORE_ROWS = 16,
    TASKS_A_THREAD = 8,
    SPLIT_BYTES = 32 << 20, /* Room for the results of segments that run as tasks. */
};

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
    prerequisite *stores; /* By KV head. */
    tile_list tiles;
    size_t tile_floats; /* Of the partial results of any tile, for one KV head. */

    /* When segments are tasks, by [tile][KV head]: */
    atomic_uint *finished;
    float *partials; /* Then by [segment][query]. */
} attention_plan;

/* One tile with one KV head. Its queries are numbered row by row, then head by head. */
typedef struct {
    const attention_plan *plan;
    const attention_tile *tile;
    size_t kv_head;
} head_tile;

static uint8_t *head_part(const attention_plan *plan, page_id page, size_t kv_head)
{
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
        if (kv_is_rotated(plan->layout.key_type))
            hadamard_rotate(head, plan->op->key_size);
    }
}

static uint32_t store_parts(const attention_plan *plan)
{
    return (uint32_t)divide_up(plan->space->rows, STORE_ROWS);
}

/* Some rows of one KV head, so that threads seldom write to the same part of a page. */
static void store_rows(void *context, uint32_t part, uint32_t worker)
{
    (void)worker;
    const head_tile *task = context;
    const attention_plan *plan = task->plan;
    const workspace *space = plan->space;
    const attend_op *attend = plan->op;
    for (uint32_t row = part * STORE_ROWS; row < MIN((part + 1) * STORE_ROWS, space->rows); row++) {
        const step_row *place = &space->places[row];
        float *queries = workspace_row(space, attend->query, row) +
                         task->kv_head * plan->group_heads * attend_query_stride(attend);
        if (attend->mode != ATTEND_STORE && (place->is_output || !space->outputs_only))
            prepare_heads(plan, &plan->query_norm, row, queries, plan->group_heads);
        if (!attend_stores(attend))
            continue;
        float *key = workspace_row(space, attend->key, row) + task->kv_head * attend->key_size;
        float *value =
            workspace_row(space, attend->value, row) + task->kv_head * attend->value_size;
        prepare_heads(plan, &plan->key_norm, row, key, 1);
        normalise_head(plan, &plan->value_norm, value, attend->value_size);
        if (kv_is_rotated(plan->layout.value_type))
            hadamard_rotate(value, attend->value_size);
        page_id page = step_pages(
            space->work)[place->span->tables[plan->group] + place->position / PAGE_TOKENS];
        kv_page_write(&plan->layout, head_part(plan, page, task->kv_head),
                      place->position % PAGE_TOKENS, key, value);
    }
}

static void run_store(void *context, uint32_t index, uint32_t worker)
{
    const attention_plan *plan = context;
    store_rows(&(head_tile){plan, .kv_head = index / store_parts(plan)}, index % store_parts(plan),
               worker);
}

/* A row may read what any other of the step stores. */
static void await_stores(head_tile *task, uint32_t worker)
{
    prerequisite_meet(&task->plan->stores[task->kv_head], store_parts(task->plan), store_rows, task,
                      worker);
}

/* ---- Attending ---- */

static bool sees_segment(const tile_row *row, uint32_t segment)
{
    return row->seen.first / SEGMENT_TOKENS <= segment && segment * SEGMENT_TOKENS < row->seen.end;
}

/* The first job on a segment fetches its values, and the keys that are likely to follow. */
static void find_pages(const head_tile *task, const page_id *table, position_range seen,
                       uint32_t segment, segment_job *job)
{
    const attention_plan *plan = task->plan;
    for (uint32_t i = 0; i < SEGMENT_PAGES; i++) {
        uint32_t page = segment * SEGMENT_PAGES + i;
        if (page < seen.first / PAGE_TOKENS || page * PAGE_TOKENS >= seen.end)
            continue;
        job->pages[i] = head_part(plan, table[page], task->kv_head);
        bool goes_on = (page + SEGMENT_PAGES) * PAGE_TOKENS < seen.end;
        if (plan->partials ? task->kv_head + 1 < plan->op->kv_heads || !goes_on : !goes_on)
            job->next_pages[i] = job->pages[i] + plan->layout.bytes;
        else
            job->next_pages[i] =
                head_part(plan, table[page + SEGMENT_PAGES], plan->partials ? 0 : task->kv_head);
    }
}

/* Leaves a partial result for each query of the rows from `first` up to `end`, which see the
 * segment in the same pages. */
static void attend_rows(const head_tile *task, uint32_t segment, uint32_t first, uint32_t end,
                        float *partials)
{
    const attention_plan *plan = task->plan;
    const attend_op *attend = plan->op;
    const tile_row *rows = task->tile->rows;
    uint32_t start = segment * SEGMENT_TOKENS;
    uint32_t left = (end - first) * plan->group_heads;
    uint32_t jobs = (uint32_t)divide_up(left, SEGMENT_MAX_QUERIES);
    uint32_t job_queries = (uint32_t)divide_up(left, jobs);
    segment_job job = {.layout = plan->layout,
                       .scale = attend->scale,
                       .score_cap = attend->score_cap,
                       .fetches = true,
                       .bias_reach = attend->bias.reach};
    find_pages(task, rows[end - 1].table,
               (position_range){rows[first].seen.first, rows[end - 1].seen.end}, segment, &job);
    partials += (size_t)first * plan->group_heads * plan->partial_floats;
    for (const tile_row *row = rows + first; row < rows + end; row++) {
        const float *queries = workspace_row(plan->space, attend->query, row->row);
        for (size_t head = task->kv_head * plan->group_heads;
             head < (task->kv_head + 1) * plan->group_heads; head++) {
            job.queries[job.count++] =
                (segment_query){.values = queries + head * attend_query_stride(attend),
                                .first = MAX(row->seen.first, start) - start,
                                .end = MIN(row->seen.end - start, SEGMENT_TOKENS),
                                .partial = partials,
                                .biases = position_bias_of(&attend->bias, head),
                                .distance = (int32_t)start - (int32_t)(row->seen.end - 1)};
            partials += plan->partial_floats;
            if (job.count < job_queries)
                continue;
            plan->space->kernels->attend(&job);
            left -= job.count;
            job_queries = --jobs ? (uint32_t)divide_up(left, jobs) : 0;
            job.count = 0;
            job.fetches = false;
        }
    }
}

static void attend_segment(const head_tile *task, uint32_t segment, float *partials)
{
    const tile_row *rows = task->tile->rows;
    for (uint32_t first = 0, end; first < task->tile->count; first = end) {
        end = first + 1;
        if (!sees_segment(&rows[first], segment))
            continue;
        while (end < task->tile->count && sees_segment(&rows[end], segment) &&
               rows_share_segment(&rows[first], &rows[end], segment))
            end++;
        attend_rows(task, segment, first, end, partials);
    }
}

static void gates_apply(float *restrict output, const float *restrict gates, size_t size)
{
    for (size_t i = 0; i < size; i++)
        output[i] /= 1 + exp_f32(-gates[i]);
}

static void head_write(const attention_plan *plan, uint32_t row, size_t head,
                       const float *restrict total)
{
    const attend_op *attend = plan->op;
    size_t size = attend->value_size;
    float *restrict output = workspace_row(plan->space, attend->output, row) + head * size;
    float sink = plan->sinks ? exp_f32(plan->sinks[head] - total[PARTIAL_HIGHEST]) : 0;
    float inverse = 1 / (total[PARTIAL_TOTAL] + sink);
    for (size_t i = 0; i < size; i++)
        output[i] = total[PARTIAL_VALUES + i] * inverse;
    if (kv_is_rotated(plan->layout.value_type))
        hadamard_rotate(output, size);
    if (attend->gated)
        gates_apply(output,
                    workspace_row(plan->space, attend->query, row) +
                        head * attend_query_stride(attend) + attend->key_size,
                    size);
}

/* Folds a segment's partial results into the running ones, and writes out those that end here. */
static void merge_segment(const head_tile *task, uint32_t segment, const float *partials,
                          float *running)
{
    const attention_plan *plan = task->plan;
    size_t floats = plan->group_heads * plan->partial_floats;
    const tile_row *row = task->tile->rows;
    for (; row < task->tile->rows + task->tile->count;
         row++, partials += floats, running += floats) {
        if (!sees_segment(row, segment))
            continue;
        bool is_first = segment == row->seen.first / SEGMENT_TOKENS;
        bool is_last = !sees_segment(row, segment + 1);
        if (is_first && !is_last)
            memcpy(running, partials, floats * sizeof *running);
        for (size_t i = 0, at = 0; i < plan->group_heads; i++, at += plan->partial_floats) {
            if (!is_first)
                plan->space->kernels->merge(running + at, partials + at, plan->layout.padded_size);
            if (is_last)
                head_write(plan, row->row, task->kv_head * plan->group_heads + i,
                           (is_first ? partials : running) + at);
        }
    }
}

static void run_head_tile(void *context, uint32_t index, uint32_t worker)
{
    const attention_plan *plan = context;
    head_tile task = {plan, &plan->tiles.items[index % plan->tiles.count],
                      index / plan->tiles.count};
    await_stores(&task, worker);
    float *running = workspace_private(plan->space, worker);
    float *partials = running + plan->tile_floats;
    for (uint32_t i = 0; i < task.tile->segments; i++) {
        attend_segment(&task, task.tile->first_segment + i, partials);
        merge_segment(&task, task.tile->first_segment + i, partials, running);
    }
}

/* Tasks go by [tile][segment][KV head], since a page has a layer's heads side by side. */
static void run_segment(void *context, uint32_t index, uint32_t worker)
{
    const attention_plan *plan = context;
    uint32_t kv_heads = plan->op->kv_heads;
    uint32_t nth = index / kv_heads % plan->tiles.most_segments;
    size_t number = index / kv_heads / plan->tiles.most_segments;
    head_tile task = {plan, &plan->tiles.items[number], index % kv_heads};
    if (nth >= task.tile->segments)
        return;
    await_stores(&task, worker);
    number = number * kv_heads + task.kv_head;
    float *partials = plan->partials + number * plan->tiles.most_segments * plan->tile_floats;
    attend_segment(&task, task.tile->first_segment + nth, partials + nth * plan->tile_floats);
    if (++plan->finished[number] < task.tile->segments)
        return;
    for (uint32_t i = 0; i < task.tile->segments; i++)
        merge_segment(&task, task.tile->first_segment + i, partials + i * plan->tile_floats,
                      workspace_private(plan->space, worker));
}

/* ---- Planning ---- */

/* The shared scratch has the stores' prerequisites, the tiles, and the room for splitting. */
static scratch_size scratch(const workspace *space, const op *current, uint32_t rows)
{
    (void)space;
    const attend_op *attend = &current->attend;
    size_t queries = (size_t)tiles_most_rows(attend) * (attend->heads / attend->kv_heads);
    return (scratch_size){attend->kv_heads * sizeof(prerequisite) + tiles_bytes(rows) + SPLIT_BYTES,
                          2 * queries * partial_floats(attend->value_size) * sizeof(float)};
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
                            .partial_floats = partial_floats(attend->value_size),
                            .stores = (prerequisite *)space->shared};
}

/* Whether it pays, and there is room at `memory`. */
static bool plan_split(attention_plan *plan, uint8_t *memory)
{
    size_t tasks = (size_t)plan->tiles.count * plan->op->kv_heads;
    size_t counter_bytes = round_up(tasks * sizeof *plan->finished, CACHE_LINE);
    size_t floats = tasks * plan->tiles.most_segments * plan->tile_floats;
    if (plan->tiles.most_segments <= 1 ||
        tasks > (size_t)thread_pool_size(plan->space->threads) * TASKS_A_THREAD ||
        counter_bytes + floats * sizeof(float) > SPLIT_BYTES)
        return false;
    plan->finished = memset(memory, 0, counter_bytes);
    plan->partials = (float *)(memory + counter_bytes);
    return true;
}

static void plan_tiles(attention_plan *plan, bool split, uint8_t *memory)
{
    plan->tiles = tiles_list(plan->space, plan->op, plan->group, split, memory);
    plan->tile_floats = (size_t)plan->tiles.most_rows * plan->group_heads * plan->partial_floats;
}

static void plan_tasks(attention_plan *plan, uint8_t *memory)
{
    plan_tiles(plan, true, memory);
    if (!plan_split(plan, memory + tiles_bytes(plan->space->rows)) &&
        plan->tiles.count * plan->op->kv_heads < thread_pool_size(plan->space->threads))
        plan_tiles(plan, false, memory);
}

static void run(const workspace *space, const op *current)
{
    attention_plan plan = plan_start(space, current);
    uint32_t kv_heads = plan.op->kv_heads;
    rows_find_turns(space, plan.op->rope);
    if (plan.op->mode != ATTEND_STORE)
        plan_tasks(&plan, (uint8_t *)(plan.stores + kv_heads));
    memset(plan.stores, 0, kv_heads * sizeof *plan.stores);
    uint32_t tasks = plan.tiles.count * kv_heads;
    if (tasks == 0)
        thread_pool_run(space->threads, kv_heads * store_parts(&plan), run_store, &plan);
    else if (plan.partials)
        thread_pool_run(space->threads, tasks * plan.tiles.most_segments, run_segment, &plan);
    else
        thread_pool_run(space->threads, tasks, run_head_tile, &plan);
}

const cpu_op cpu_attend = {scratch, run};

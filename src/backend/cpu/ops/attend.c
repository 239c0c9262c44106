/* A tile of rows with one KV head makes a task, whose queries all go over a segment while that is
 * in the cache. When that gives too few tasks, as it does for one long stream, each segment is a
 * task, and the last to finish merges their results. The segments and the order of merging are the
 * same both ways, and so are the bits. If threads are still left over, the many query heads of
 * latent attention are dealt into several teams, each with its own tasks. */
#include "backend/cpu/common/attention_gather.h"
#include "backend/cpu/common/attention_tiles.h"
#include "backend/cpu/common/prerequisite.h"
#include "backend/cpu/common/rows.h"
#include "backend/host/entries.h"
#include "base/exp.h"
#include "compute/parts/hadamard.h"
#include "format/half.h"

enum {
    STORE_ROWS = 16,
    TASKS_A_THREAD = 8,
    FEWEST_TEAM_HEADS = 5,
    SPLIT_BYTES = 32 << 20, /* Room for the results of segments that run as tasks. */
};

typedef struct {
    const workspace *space;
    const attend_op *op;
    kv_layout stored; /* A page has this... */
    kv_layout layout; /* ...and the kernel reads this, which has a latent's values too. */
    uint32_t group;
    size_t state;
    size_t state_offset;  /* In a page. */
    uint32_t group_heads; /* Query heads to a KV head. */
    uint32_t teams;       /* The query heads of one KV head make one, or several. */
    uint32_t team_heads;
    loaded_norm query_norm;
    loaded_norm key_norm;
    loaded_norm value_norm;
    const float *sinks;
    loaded_table bias_table;
    size_t partial_floats;
    prerequisite *stores; /* By KV head. */
    tile_list tiles;
    size_t tile_floats; /* Of the partial results of any tile, for one team. */

    /* When segments are tasks, by [tile][team]: */
    atomic_uint *finished;
    float *partials; /* Then by [segment][query]. */
} attention_plan;

/* One tile with one team. Its queries are numbered row by row, then head by head. */
typedef struct {
    const attention_plan *plan;
    const attention_tile *tile;
    size_t kv_head;
    size_t first_head;
    uint8_t *values;   /* Room for a segment's values, if they are made from its keys. */
    uint8_t *gathered; /* Room for a segment's pages, if its rows may gather them. */
} head_tile;

/* A worker's scratch has those two, and then two tiles' partial results. */
static size_t values_bytes(const attend_op *attend, kv_layout layout)
{
    return attend->is_latent ? (size_t)SEGMENT_PAGES * (layout.bytes - layout.values) : 0;
}

static float *worker_partials(const attention_plan *plan, uint32_t worker)
{
    return workspace_private(plan->space, worker) +
           (values_bytes(plan->op, plan->layout) + gathered_bytes(plan->space, plan->op)) /
               sizeof(float);
}

static head_tile task_start(const attention_plan *plan, size_t tile, size_t team, uint32_t worker)
{
    size_t first_head = team * plan->team_heads;
    uint8_t *own = (uint8_t *)workspace_private(plan->space, worker);
    return (head_tile){
        plan,       &plan->tiles.items[tile],         first_head / plan->group_heads,
        first_head, plan->op->is_latent ? own : NULL, own + values_bytes(plan->op, plan->layout)};
}

static uint8_t *head_part(const attention_plan *plan, page_id page, size_t kv_head)
{
    return page_store_page(plan->space->store, plan->group, page) + plan->state_offset +
           kv_head * plan->stored.bytes;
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
        normalise_head(plan, norm, head, attend_normed_size(plan->op));
        head_turn(plan->space, plan->op->rope, row, head + attend_rope_start(plan->op));
        if (kv_is_rotated(plan->layout.key_type))
            hadamard_rotate_parts(head, attend_latent_size(plan->op), plan->op->key_size);
    }
}

static const float *prepare_value(const attention_plan *plan, uint32_t row, size_t kv_head)
{
    const attend_op *attend = plan->op;
    float *value = workspace_row(plan->space, attend->value, row) + kv_head * attend->value_size;
    normalise_head(plan, &plan->value_norm, value, attend->value_size);
    if (kv_is_rotated(plan->layout.value_type))
        hadamard_rotate(value, attend->value_size);
    return value;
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
        attend_grow_queries(attend, place->position, queries, plan->group_heads);
        if (attend->mode != ATTEND_STORE && (place->is_output || !space->outputs_only))
            prepare_heads(plan, &plan->query_norm, row, queries, plan->group_heads);
        if (!attend_stores(attend))
            continue;
        float *key = workspace_row(space, attend->key, row) + task->kv_head * attend->key_size;
        prepare_heads(plan, &plan->key_norm, row, key, 1);
        const float *value = attend->is_latent ? key : prepare_value(plan, row, task->kv_head);
        page_id page = step_pages(
            space->work)[place->span->tables[plan->group] + place->position / PAGE_TOKENS];
        kv_page_write(&plan->stored, head_part(plan, page, task->kv_head),
                      place->position % PAGE_TOKENS, key, value);
    }
}

static void store_entry(const void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const attention_plan *plan = context;
    const workspace *space = plan->space;
    const attend_op *attend = plan->op;
    const step_row *place = &space->places[row];
    if (!ends_group(attend->entry_ratio, place->position))
        return;
    float *key = workspace_row(space, attend->key, row);
    normalise_head(plan, &plan->key_norm, key, attend->key_size);
    head_turn_to(attend->rope, group_place(place, attend->entry_ratio), key);
    if (kv_is_rotated(plan->layout.key_type))
        hadamard_rotate(key, attend->key_size);
    entry_place own = entry_place_of(attend->entry_ratio, place->position / attend->entry_ratio);
    uint16_t *stored = entries_part(space->store, space->work, place->span, plan->state, own.page) +
                       (size_t)own.slot * attend->key_size;
    for (size_t i = 0; i < attend->key_size; i++)
        stored[i] = float_to_half(float_saturate_as_half(key[i]));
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
        if (task->values)
            kv_values_from_keys(&plan->layout, job->pages[i],
                                task->values + i * (plan->layout.bytes - plan->layout.values));
        bool goes_on = (page + SEGMENT_PAGES) * PAGE_TOKENS < seen.end;
        if (plan->partials ? task->kv_head + 1 < plan->op->kv_heads || !goes_on : !goes_on)
            job->next_pages[i] = job->pages[i] + plan->stored.bytes;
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
    uint32_t left = (end - first) * plan->team_heads;
    uint32_t jobs = (uint32_t)divide_up(left, SEGMENT_MAX_QUERIES);
    uint32_t job_queries = (uint32_t)divide_up(left, jobs);
    segment_job job = {.layout = plan->layout,
                       .scale = attend->scale,
                       .score_cap = attend->score_cap,
                       .values_apart = task->values,
                       .fetches = true,
                       .bias_reach = attend->bias.reach,
                       .bias_table = plan->bias_table};
    if (rows[first].gathers)
        segment_gather(&(gathering){plan->space, attend, rows[first].row,
                                    plan->state_offset + task->kv_head * plan->stored.bytes,
                                    task->gathered},
                       segment, &job);
    else
        find_pages(task, rows[end - 1].table,
                   (position_range){rows[first].seen.first, rows[end - 1].seen.end}, segment, &job);
    partials += (size_t)first * plan->team_heads * plan->partial_floats;
    for (const tile_row *row = rows + first; row < rows + end; row++) {
        const float *queries = workspace_row(plan->space, attend->query, row->row);
        const float *shares = workspace_row(plan->space, attend->query_bias.shares, row->row);
        for (size_t head = task->first_head; head < task->first_head + plan->team_heads; head++) {
            job.queries[job.count++] =
                (segment_query){.values = queries + head * attend_query_stride(attend),
                                .first = MAX(row->seen.first, start) - start,
                                .end = MIN(row->seen.end - start, SEGMENT_TOKENS),
                                .partial = partials,
                                .biases = position_bias_of(&attend->bias, head),
                                .distance = (int32_t)start - (int32_t)(row->seen.end - 1),
                                .shares = shares + head * plan->bias_table.rows};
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
    const float *sinks =
        attend->has_row_sinks ? workspace_row(plan->space, attend->row_sinks, row) : plan->sinks;
    float sink = sinks ? exp_f32(sinks[head] - total[PARTIAL_HIGHEST]) : 0;
    float inverse = 1 / (total[PARTIAL_TOTAL] + sink);
    for (size_t i = 0; i < size; i++)
        output[i] = total[PARTIAL_VALUES + i] * inverse;
    if (kv_is_rotated(plan->layout.value_type))
        hadamard_rotate(output, size);
    if (attend->turns_back)
        head_turn_back(plan->space, attend->rope, row, output);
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
    size_t floats = plan->team_heads * plan->partial_floats;
    const tile_row *row = task->tile->rows;
    for (; row < task->tile->rows + task->tile->count;
         row++, partials += floats, running += floats) {
        if (!sees_segment(row, segment))
            continue;
        bool is_first = segment == row->seen.first / SEGMENT_TOKENS;
        bool is_last = !sees_segment(row, segment + 1);
        if (is_first && !is_last)
            memcpy(running, partials, floats * sizeof *running);
        for (size_t i = 0, at = 0; i < plan->team_heads; i++, at += plan->partial_floats) {
            if (!is_first)
                plan->space->kernels->merge(running + at, partials + at, plan->layout.padded_size);
            if (is_last)
                head_write(plan, row->row, task->first_head + i,
                           (is_first ? partials : running) + at);
        }
    }
}

static void run_head_tile(void *context, uint32_t index, uint32_t worker)
{
    const attention_plan *plan = context;
    head_tile task = task_start(plan, index % plan->tiles.count, index / plan->tiles.count, worker);
    await_stores(&task, worker);
    float *running = worker_partials(plan, worker);
    float *partials = running + plan->tile_floats;
    for (uint32_t i = 0; i < task.tile->segments; i++) {
        attend_segment(&task, task.tile->first_segment + i, partials);
        merge_segment(&task, task.tile->first_segment + i, partials, running);
    }
}

/* Tasks go by [tile][segment][team], since a page has a layer's heads side by side. */
static void run_segment(void *context, uint32_t index, uint32_t worker)
{
    const attention_plan *plan = context;
    uint32_t teams = plan->teams;
    uint32_t nth = index / teams % plan->tiles.most_segments;
    size_t number = index / teams / plan->tiles.most_segments;
    head_tile task = task_start(plan, number, index % teams, worker);
    if (nth >= task.tile->segments)
        return;
    await_stores(&task, worker);
    number = number * teams + index % teams;
    float *partials = plan->partials + number * plan->tiles.most_segments * plan->tile_floats;
    attend_segment(&task, task.tile->first_segment + nth, partials + nth * plan->tile_floats);
    if (++plan->finished[number] < task.tile->segments)
        return;
    for (uint32_t i = 0; i < task.tile->segments; i++)
        merge_segment(&task, task.tile->first_segment + i, partials + i * plan->tile_floats,
                      worker_partials(plan, worker));
}

/* ---- Planning ---- */

static kv_layout layout_read(const workspace *space, const attend_op *attend)
{
    const backend_options *options = space->options;
    return kv_layout_of((kv_shape){attend->kv_heads, attend->key_size, attend->value_size},
                        options->key_type,
                        attend->is_latent ? options->key_type : options->value_type);
}

/* The shared scratch has the stores' prerequisites, the tiles, and the room for splitting. */
static scratch_size scratch(const workspace *space, const op *current, uint32_t rows)
{
    const attend_op *attend = &current->attend;
    size_t queries = (size_t)tiles_most_rows(attend) * (attend->heads / attend->kv_heads);
    return (scratch_size){attend->kv_heads * sizeof(prerequisite) + tiles_bytes(rows) + SPLIT_BYTES,
                          values_bytes(attend, layout_read(space, attend)) +
                              gathered_bytes(space, attend) +
                              2 * queries * partial_floats(attend->value_size) * sizeof(float)};
}

static loaded_table table_load(const workspace *space, const weight *table)
{
    return table ? (loaded_table){weight_set_vector(&space->weights, table), table->rows,
                                  table->columns}
                 : (loaded_table){0};
}

static attention_plan plan_start(const workspace *space, const op *current)
{
    const attend_op *attend = &current->attend;
    return (attention_plan){.space = space,
                            .op = attend,
                            .stored = workspace_kv_layout(space, attend_kv_shape(attend)),
                            .layout = layout_read(space, attend),
                            .group = space->options->tower->layers[space->layer].group,
                            .state = workspace_state(space, current),
                            .state_offset =
                                space->store->offsets[workspace_state(space, current)].state,
                            .group_heads = attend->heads / attend->kv_heads,
                            .teams = attend->kv_heads,
                            .team_heads = attend->heads / attend->kv_heads,
                            .query_norm = norm_load(space, attend->query_norm),
                            .key_norm = norm_load(space, attend->key_norm),
                            .value_norm = norm_load(space, attend->value_norm),
                            .sinks = weight_set_vector(&space->weights, attend->sinks),
                            .bias_table = table_load(space, attend->query_bias.table),
                            .partial_floats = partial_floats(attend->value_size),
                            .stores = (prerequisite *)space->shared};
}

/* Whether it pays, and there is room at `memory`. */
static bool plan_split(attention_plan *plan, uint8_t *memory)
{
    size_t tasks = (size_t)plan->tiles.count * plan->teams;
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

/* Each team reads its pages for itself, so there are no more than give every thread a task. */
static void plan_teams(attention_plan *plan, size_t tasks_a_team)
{
    plan->teams = plan->op->kv_heads;
    plan->team_heads = plan->group_heads;
    for (uint32_t cuts = 2; plan->group_heads / cuts >= FEWEST_TEAM_HEADS &&
                            tasks_a_team * plan->teams < thread_pool_size(plan->space->threads);
         cuts++) {
        if (plan->group_heads % cuts != 0)
            continue;
        plan->teams = plan->op->kv_heads * cuts;
        plan->team_heads = plan->group_heads / cuts;
    }
}

static void plan_tiles(attention_plan *plan, bool split, uint8_t *memory)
{
    plan->tiles = tiles_list(plan->space, plan->op, plan->group, split, memory);
    plan_teams(plan, (size_t)plan->tiles.count * (split ? plan->tiles.most_segments : 1));
    plan->tile_floats = (size_t)plan->tiles.most_rows * plan->team_heads * plan->partial_floats;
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
    if (attend_stores_entries(plan.op)) {
        rows_run(space, STORE_ROWS, store_entry, &plan);
        return;
    }
    rows_find_turns(space, plan.op->rope);
    if (plan.op->mode != ATTEND_STORE)
        plan_tasks(&plan, (uint8_t *)(plan.stores + kv_heads));
    memset(plan.stores, 0, kv_heads * sizeof *plan.stores);
    uint32_t tasks = plan.tiles.count * plan.teams;
    if (tasks == 0)
        thread_pool_run(space->threads, kv_heads * store_parts(&plan), run_store, &plan);
    else if (plan.partials)
        thread_pool_run(space->threads, tasks * plan.tiles.most_segments, run_segment, &plan);
    else
        thread_pool_run(space->threads, tasks, run_head_tile, &plan);
}

const cpu_op cpu_attend = {scratch, run};

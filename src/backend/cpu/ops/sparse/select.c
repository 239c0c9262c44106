/* A page has its entries as [element][slot], so that a few pages make a panel of a product, whose
 * tokens are the heads of a tile of rows. A task is a tile with a part of the entries. There are
 * several parts only when tiles are too few for the threads, and their best are then merged. */
#include "backend/cpu/common/matrix_product.h"
#include "backend/cpu/common/rows.h"
#include "backend/cpu/common/shortlist.h"
#include "backend/host/entries.h"
#include "format/half.h"

enum {
    STORE_ROWS = 8,
    TILE_MAX_ROWS = 24,
    TASKS_A_THREAD = 2,
    PART_LEAST_ENTRIES = 256,
    COMMON_RUN = 8,
};

/* Neighbouring rows of one span, whose selections are all partial. */
typedef struct {
    uint32_t first;
    uint32_t count;
} row_tile;

typedef struct {
    const workspace *space;
    const select_op *op;
    size_t state;
    loaded_norm query_norm;
    loaded_norm key_norm;
    const product_kernel *kernel;
    uint32_t tile_rows; /* At most. */
    row_tile *tiles;
    uint32_t tile_count;
    uint32_t parts;
    /* With several parts, by [tile][row][part]: */
    uint32_t *counts;
    candidate *best;
} select_plan;

static uint16_t *entry_start(const select_plan *plan, const step_span *span, uint32_t entry)
{
    entry_place place = entry_place_of(plan->op->output.ratio, entry);
    return entries_part(plan->space->store, plan->space->work, span, plan->state, place.page) +
           place.slot;
}

/* ---- Storing ---- */

static void normalise_head(const select_plan *plan, const loaded_norm *norm, float *head)
{
    if (norm->kind != NORM_NONE)
        plan->space->kernels->normalise(norm, head, plan->op->size, head);
}

static void prepare_row(const void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const select_plan *plan = context;
    const select_op *select = plan->op;
    const step_row *place = &plan->space->places[row];
    uint32_t ratio = select->output.ratio;
    for (size_t i = 0; selection_is_partial(select->output, place->position) && i < select->heads;
         i++) {
        float *head = workspace_row(plan->space, select->query, row) + i * select->size;
        normalise_head(plan, &plan->query_norm, head);
        head_turn(plan->space, select->rope, row, head);
    }
    if (!ends_group(ratio, place->position))
        return;
    float *key = workspace_row(plan->space, select->key, row);
    normalise_head(plan, &plan->key_norm, key);
    head_turn_to(select->rope, group_place(place, ratio), key);
    uint16_t *stored = entry_start(plan, place->span, place->position / ratio);
    for (size_t i = 0, slots = entries_in_page(ratio); i < select->size; i++)
        stored[i * slots] = float_to_half(float_saturate_as_half(key[i]));
}

/* ---- Scoring ---- */

/* A worker's scratch. */
typedef struct {
    uint8_t *prepared;
    float *sums;
    uint16_t *panel;
    candidate *lists; /* A shortlist's room for each row, and one more to spare. */
} task_memory;

/* Where those start after the first, and where they end. */
typedef struct {
    size_t sums;
    size_t panel;
    size_t lists;
    size_t bytes;
} task_layout;

static uint32_t most_tile_rows(const select_op *select)
{
    return MIN(MAX(BAND_TOKENS / select->heads, 1), TILE_MAX_ROWS);
}

static task_layout task_layout_of(const workspace *space, const select_op *select)
{
    size_t rows = most_tile_rows(select);
    size_t tokens = rows * select->heads;
    size_t chunk_bytes = space->kernels->products[TYPE_F16].chunk_bytes();
    size_t sums =
        round_up(divide_up(select->size, CHUNK_VALUES) * tokens * chunk_bytes, CACHE_LINE);
    size_t panel = sums + tokens * PANEL_MAX_ROWS * sizeof(float);
    size_t lists = panel + sizeof(uint16_t) * select->size * PANEL_MAX_ROWS;
    size_t bytes = lists + (rows + 1) * shortlist_room(select->output.chosen) * sizeof(candidate);
    return (task_layout){sums, panel, lists, bytes};
}

static task_memory task_memory_of(const select_plan *plan, uint32_t worker)
{
    task_layout layout = task_layout_of(plan->space, plan->op);
    uint8_t *start = (uint8_t *)workspace_private(plan->space, worker);
    return (task_memory){start, (float *)(start + layout.sums), (uint16_t *)(start + layout.panel),
                         (candidate *)(start + layout.lists)};
}

static shortlist shortlist_in(const select_plan *plan, const task_memory *memory, size_t row)
{
    uint32_t wanted = plan->op->output.chosen;
    return (shortlist){.wanted = wanted,
                       .items = memory->lists + (row + 1) * shortlist_room(wanted),
                       .spare = memory->lists};
}

static void queries_prepare(const select_plan *plan, row_tile tile, uint8_t *prepared)
{
    const select_op *select = plan->op;
    size_t chunk_bytes = plan->kernel->chunk_bytes();
    for (uint32_t at = 0; at < select->size; at += CHUNK_VALUES) {
        for (uint32_t row = tile.first; row < tile.first + tile.count; row++) {
            const float *queries = workspace_row(plan->space, select->query, row) + at;
            for (size_t head = 0; head < select->heads; head++, prepared += chunk_bytes)
                plan->kernel->prepare(queries + head * select->size,
                                      MIN(select->size - at, CHUNK_VALUES), prepared);
        }
    }
}

INLINE void lanes_copy(size_t run, size_t size, uint16_t *restrict to, size_t width,
                       const uint16_t *restrict from, size_t slots)
{
    for (size_t i = 0; i < size; i++)
        memcpy(to + i * width, from + i * slots, run * sizeof *to);
}

/* Its lanes beyond `end` mean nothing. */
static void panel_gather(const select_plan *plan, const step_span *span, uint32_t first,
                         uint32_t end, uint16_t *panel)
{
    uint32_t width = plan->space->kernels->panel_rows;
    uint32_t slots = entries_in_page(plan->op->output.ratio);
    uint32_t run = MIN(slots, width);
    for (uint32_t lane = 0; lane < MIN(width, end - first); lane += run) {
        const uint16_t *from = entry_start(plan, span, first + lane);
        if (run == COMMON_RUN)
            lanes_copy(COMMON_RUN, plan->op->size, panel + lane, width, from, slots);
        else
            lanes_copy(run, plan->op->size, panel + lane, width, from, slots);
    }
}

/* `sums` has the products of each of the row's heads with the panel that starts at `first`. */
static void panel_offer(const select_plan *plan, uint32_t row, uint32_t first,
                        const float *restrict sums, shortlist *list)
{
    const select_op *select = plan->op;
    size_t width = plan->space->kernels->panel_rows;
    const float *weights = workspace_row(plan->space, select->weights, row);
    float scores[PANEL_MAX_ROWS] = {0};
    for (size_t head = 0; head < select->heads; head++, sums += width) {
        float factor = select->weighted ? weights[head] : 1;
        for (size_t lane = 0; lane < width; lane++)
            scores[lane] += factor * (sums[lane] > 0 ? sums[lane] : 0);
    }
    uint32_t seen = entries_seen(select->output.ratio, plan->space->places[row].position);
    for (uint32_t lane = 0; lane < width && first + lane < seen; lane++)
        shortlist_offer(list, candidate_of(scores[lane], first + lane));
}

static void row_write(const select_plan *plan, uint32_t row, const shortlist *list)
{
    float *groups = workspace_row(plan->space, plan->op->output.value, row);
    for (uint32_t i = 0; i < list->count; i++)
        selection_write(groups, i, candidate_number(list->items[i]));
}

static void score_part(void *context, uint32_t index, uint32_t worker)
{
    const select_plan *plan = context;
    const workspace *space = plan->space;
    const select_op *select = plan->op;
    size_t number = index / plan->parts;
    uint32_t part = index % plan->parts;
    row_tile tile = plan->tiles[number];
    task_memory memory = task_memory_of(plan, worker);
    shortlist lists[TILE_MAX_ROWS];
    for (uint32_t i = 0; i < tile.count; i++)
        lists[i] = shortlist_in(plan, &memory, i);
    queries_prepare(plan, tile, memory.prepared);

    const step_row *last = &space->places[tile.first + tile.count - 1];
    uint32_t seen = entries_seen(select->output.ratio, last->position);
    uint32_t length = (uint32_t)round_up(divide_up(seen, plan->parts), PANEL_MAX_ROWS);
    uint32_t end = MIN(seen, (part + 1) * length);
    size_t width = space->kernels->panel_rows;
    panel_group panel = {(uint8_t *)memory.panel, 0, 1, (uint8_t *)memory.panel};
    for (uint32_t first = part * length; first < end; first += width) {
        panel_gather(plan, last->span, first, end, memory.panel);
        plan->kernel->multiply(&panel, select->size, memory.prepared, tile.count * select->heads,
                               memory.sums);
        for (uint32_t i = 0; i < tile.count; i++)
            panel_offer(plan, tile.first + i, first, memory.sums + i * width * select->heads,
                        &lists[i]);
    }
    for (uint32_t i = 0; i < tile.count; i++) {
        shortlist_cut(&lists[i]);
        if (plan->parts == 1) {
            row_write(plan, tile.first + i, &lists[i]);
            continue;
        }
        size_t at = (number * plan->tile_rows + i) * plan->parts + part;
        plan->counts[at] = lists[i].count;
        memcpy(plan->best + at * select->output.chosen, lists[i].items,
               lists[i].count * sizeof(candidate));
    }
}

static void merge_parts(void *context, uint32_t index, uint32_t worker)
{
    const select_plan *plan = context;
    row_tile tile = plan->tiles[index / plan->tile_rows];
    if (index % plan->tile_rows >= tile.count)
        return;
    task_memory memory = task_memory_of(plan, worker);
    shortlist list = shortlist_in(plan, &memory, 0);
    for (size_t at = (size_t)index * plan->parts; at < (size_t)(index + 1) * plan->parts; at++) {
        for (uint32_t i = 0; i < plan->counts[at]; i++)
            shortlist_offer(&list, plan->best[at * list.wanted + i]);
    }
    shortlist_cut(&list);
    row_write(plan, tile.first + index % plan->tile_rows, &list);
}

/* ---- Planning ---- */

static uint32_t wanted_tasks(const workspace *space)
{
    return TASKS_A_THREAD * thread_pool_size(space->threads);
}

static size_t most_partial_lists(const workspace *space, const select_op *select)
{
    return (size_t)wanted_tasks(space) * most_tile_rows(select);
}

/* The shared scratch has the parts' best, their counts, and the tiles. */
static scratch_size scratch(const workspace *space, const op *current, uint32_t rows)
{
    const select_op *select = &current->select;
    size_t list_bytes = select->output.chosen * sizeof(candidate) + sizeof(uint32_t);
    return (scratch_size){most_partial_lists(space, select) * list_bytes + rows * sizeof(row_tile),
                          task_layout_of(space, select).bytes};
}

static void plan_tiles(select_plan *plan)
{
    const workspace *space = plan->space;
    selection by = plan->op->output;
    row_tile *last = NULL;
    uint32_t most_seen = 0;
    for (uint32_t row = 0; row < space->rows; row++) {
        const step_row *place = &space->places[row];
        if (!selection_is_partial(by, place->position))
            continue;
        if (last && last->count < plan->tile_rows && space->places[last->first].span == place->span)
            last->count++;
        else
            *(last = &plan->tiles[plan->tile_count++]) = (row_tile){row, 1};
        most_seen = MAX(most_seen, entries_seen(by.ratio, place->position));
    }
    uint32_t useful = most_seen / MAX(by.chosen, PART_LEAST_ENTRIES);
    plan->parts = MAX(MIN(wanted_tasks(space) / MAX(plan->tile_count, 1), useful), 1);
}

static void run(const workspace *space, const op *current)
{
    const select_op *select = &current->select;
    select_plan plan = {.space = space,
                        .op = select,
                        .state = workspace_state(space, current),
                        .query_norm = norm_load(space, select->query_norm),
                        .key_norm = norm_load(space, select->key_norm),
                        .kernel = &space->kernels->products[TYPE_F16],
                        .tile_rows = most_tile_rows(select),
                        .best = (candidate *)space->shared};
    size_t lists = most_partial_lists(space, select);
    plan.counts = (uint32_t *)(plan.best + lists * select->output.chosen);
    plan.tiles = (row_tile *)(plan.counts + lists);
    plan_tiles(&plan);
    rows_find_turns(space, select->rope);
    rows_run(space, STORE_ROWS, prepare_row, &plan);
    thread_pool_run(space->threads, plan.tile_count * plan.parts, score_part, &plan);
    if (plan.parts > 1)
        thread_pool_run(space->threads, plan.tile_count * plan.tile_rows, merge_parts, &plan);
}

const cpu_op cpu_select = {scratch, run};

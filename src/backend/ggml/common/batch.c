#include "backend/ggml/common/batch.h"

#include <stdlib.h>

enum {
    BLOCK_MAX_ROWS = 512,
    /* Each row of a block passes over the cells of all. Few rows cost a GPU no more than one. */
    MIXED_BLOCK_MAX_ROWS = 32,
    GRAINS_IN_BLOCK = 8, /* At least, unless a grain is one unit. */
};

bool batch_open(batch *self, const backend_options *options)
{
    step_limits limits = options->limits;
    size_t rows = (size_t)limits.rows + 1;
    *self = (batch){.options = options,
                    .rows = calloc(rows, sizeof *self->rows),
                    .runs = calloc(rows, sizeof *self->runs),
                    .page_places = calloc((size_t)MAX(limits.pages, limits.window_pages) + 1,
                                          sizeof *self->page_places)};
    return self->rows && self->runs && self->page_places;
}

void batch_close(batch *self)
{
    free(self->rows);
    free(self->runs);
    free(self->blocks);
    free(self->pages);
    free(self->page_places);
    buffer_free(&self->shape);
}

#define SHAPE_ADD(self, ...)                                       \
    buffer_append(&(self)->shape, (const uint32_t[]){__VA_ARGS__}, \
                  sizeof((const uint32_t[]){__VA_ARGS__}))

/* ---- Attention ---- */

static position_range pattern_range(const batch *self, attention_pattern pattern,
                                    const step_row *row)
{
    return pattern.is_whole
               ? attend_whole_range(pattern.window, row)
               : attend_range(pattern.mode, &self->options->tower->groups[pattern.group], row);
}

static const page_id *pattern_table(const batch *self, attention_pattern pattern,
                                    const step_row *row)
{
    return step_pages(self->work) + row->span->tables[pattern.group];
}

static uint32_t span_end_row(const batch *self, uint32_t row)
{
    const step_span *span = self->rows[row].span;
    return row + span->position + span->rows - self->rows[row].position;
}

static bool block_add_page(batch *self, attention_block *block, page_id page)
{
    uint32_t place = self->page_places[page];
    if (place < block->page_count && self->pages[block->first_page + place] == page)
        return true;
    if (!array_reserve(&self->pages, &self->page_capacity, self->page_count + 1, sizeof page))
        return false;
    self->pages[self->page_count++] = page;
    self->page_places[page] = block->page_count++;
    return true;
}

/* The units that a block's ends are rounded to. More rows fill a unit sooner, so a coarser grain
 * keeps their graph in use for as many steps, at the cost of a few cells that are masked. */
static size_t block_grain(const attention_block *block, size_t wanted_units)
{
    size_t grain = 1;
    while (2 * grain <= MIN(block->rows, wanted_units / GRAINS_IN_BLOCK))
        grain *= 2;
    return grain;
}

static size_t pool_units(const batch *self, const attention_block *block)
{
    pool_kind pool = group_pool(&self->options->tower->groups[block->pattern.group]);
    return divide_up(MAX(limits_pages(self->options->limits, pool), 1), UNIT_PAGES);
}

static bool block_find_pages(batch *self, attention_block *block)
{
    page_id lowest = UINT32_MAX;
    page_id highest = 0;
    uint32_t end = block->first_row + block->rows;
    block->first_page = (uint32_t)self->page_count;
    for (uint32_t row = block->first_row, next; row < end; row = next) {
        next = MIN(span_end_row(self, row), end);
        const page_id *table = pattern_table(self, block->pattern, &self->rows[row]);
        uint32_t first = pattern_range(self, block->pattern, &self->rows[row]).first;
        uint32_t last = pattern_range(self, block->pattern, &self->rows[next - 1]).end - 1;
        for (uint32_t i = first / PAGE_TOKENS; i <= last / PAGE_TOKENS; i++) {
            lowest = MIN(lowest, table[i]);
            highest = MAX(highest, table[i]);
            if (!block_add_page(self, block, table[i]))
                return false;
        }
    }
    size_t wanted = divide_up(block->page_count, UNIT_PAGES);
    size_t first = lowest / UNIT_PAGES;
    size_t after = highest / UNIT_PAGES + 1;
    size_t grain = block_grain(block, wanted);
    block->masks = true;
    block->gathers = after - first > MAX_SPARSENESS * wanted;
    first = block->gathers ? 0 : first - first % grain;
    after = MIN(round_up(block->gathers ? wanted : after, grain), pool_units(self, block));
    block->first_cell = (uint32_t)first * CELL_UNIT;
    block->cells = (uint32_t)(after - first) * CELL_UNIT;
    return true;
}

/* Those of the step that a row of a whole pattern sees. */
static position_range rows_seen(const batch *self, attention_pattern pattern, uint32_t row)
{
    position_range seen = pattern_range(self, pattern, &self->rows[row]);
    uint32_t span_start = row - self->rows[row].position;
    return (position_range){span_start + seen.first, span_start + seen.end};
}

static void block_find_rows(const batch *self, attention_block *block)
{
    uint32_t last = block->first_row + block->rows - 1;
    block->first_cell = rows_seen(self, block->pattern, block->first_row).first;
    block->cells = rows_seen(self, block->pattern, last).end - block->first_cell;
    block->masks =
        block->pattern.window > 0 || self->rows[block->first_row].span != self->rows[last].span;
}

/* A part of a long span, or else as many short ones as may mix. */
static uint32_t block_end_row(const batch *self, attention_pattern pattern, uint32_t row)
{
    uint32_t most = pattern.is_whole ? BLOCK_MAX_ROWS : MIXED_BLOCK_MAX_ROWS;
    uint32_t end = span_end_row(self, row);
    if (self->rows[row].span->rows > most)
        return MIN(end, row + BLOCK_MAX_ROWS);
    while (end < self->row_count && span_end_row(self, end) - row <= most)
        end = span_end_row(self, end);
    return end;
}

static bool patterns_equal(attention_pattern a, attention_pattern b)
{
    return a.is_whole == b.is_whole && a.window == b.window && a.group == b.group &&
           a.mode == b.mode;
}

index_range batch_blocks(const batch *self, attention_pattern pattern)
{
    index_range found = {0};
    for (uint32_t i = 0; i < self->block_count; i++) {
        if (patterns_equal(self->blocks[i].pattern, pattern) && found.count++ == 0)
            found.first = i;
    }
    return found;
}

static bool block_add(batch *self, attention_block block)
{
    if (block.pattern.is_whole)
        block_find_rows(self, &block);
    else if (!block_find_pages(self, &block))
        return false;
    if (!array_reserve(&self->blocks, &self->block_capacity, self->block_count + 1, sizeof block))
        return false;
    self->blocks[self->block_count++] = block;
    SHAPE_ADD(self, block.rows, block.first_cell, block.cells, block.gathers, block.masks);
    return true;
}

void batch_add_blocks(batch *self, attention_pattern pattern)
{
    if (batch_blocks(self, pattern).count > 0)
        return;
    for (uint32_t row = 0, end; row < self->row_count; row = end) {
        end = block_end_row(self, pattern, row);
        if (!block_add(self, (attention_block){pattern, .first_row = row, .rows = end - row}))
            self->shape.failed = true;
    }
}

void block_visit(const batch *self, const attention_block *block,
                 void (*visit)(void *context, stretch seen), void *context)
{
    for (uint32_t i = 0; i < block->page_count; i++) {
        page_id page = self->pages[block->first_page + i];
        self->page_places[page] = block->gathers ? i : page - block->first_cell / PAGE_TOKENS;
    }
    for (uint32_t i = 0; i < block->rows; i++) {
        const step_row *row = &self->rows[block->first_row + i];
        position_range seen = pattern_range(self, block->pattern, row);
        size_t start = (size_t)i * block->cells;
        if (block->pattern.is_whole) {
            size_t cell =
                rows_seen(self, block->pattern, block->first_row + i).first - block->first_cell;
            visit(context, (stretch){start + cell, seen.end - seen.first,
                                     (int64_t)seen.first - row->position});
            continue;
        }
        const page_id *table = pattern_table(self, block->pattern, row);
        for (uint32_t at = seen.first, count; at < seen.end; at += count) {
            size_t cell = (size_t)self->page_places[table[at / PAGE_TOKENS]] * PAGE_TOKENS;
            count = MIN(PAGE_TOKENS - at % PAGE_TOKENS, seen.end - at);
            visit(context,
                  (stretch){start + cell + at % PAGE_TOKENS, count, (int64_t)at - row->position});
        }
    }
}

/* ---- Recurrence ---- */

void batch_add_runs(batch *self)
{
    if (self->run_count > 0 || step_is_guess(self->work))
        return;
    recurrent_run *last = NULL;
    for (uint32_t i = 0; i < self->work->count.spans; i++) {
        rollback_cuts cuts = rollback_plan_of(&step_spans(self->work)[i]).cuts;
        if (last && last->spans < RUN_MAX_SPANS && memcmp(&last->cuts, &cuts, sizeof cuts) == 0)
            last->spans++;
        else
            *(last = &self->runs[self->run_count++]) = (recurrent_run){i, 1, cuts};
    }
    buffer_append(&self->shape, self->runs, self->run_count * sizeof *self->runs);
}

/* ---- The whole ---- */

void batch_add_to_shape(batch *self, uint32_t number)
{
    SHAPE_ADD(self, number);
}

void batch_add_adapters(batch *self, uint64_t adapters)
{
    self->adapters |= adapters;
    SHAPE_ADD(self, (uint32_t)adapters, (uint32_t)(adapters >> 32));
}

static void batch_clear(batch *self, const step *work, const float *input, uint32_t rows)
{
    self->work = work;
    self->input = input;
    self->adapters = 0;
    self->row_count = self->output_count = rows;
    self->block_count = self->page_count = self->run_count = 0;
    if (self->shape.failed)
        buffer_free(&self->shape);
    buffer_truncate(&self->shape, 0);
    SHAPE_ADD(self, rows, work != NULL);
}

void batch_start(batch *self, const step *work, const float *input)
{
    batch_clear(self, work, input, work->count.rows);
    self->output_count = step_list_rows(work, self->rows);
    bool encodes =
        self->options->tower->feed == FEED_ENCODER_FIRST && step_spans(work)->position == 0;
    SHAPE_ADD(self, self->output_count, step_is_guess(work), encodes, work->count.places > 0,
              work->count.given_floats > 0);
    batch_add_adapters(self, step_adapters(work));
}

void batch_start_head(batch *self, const step *origin, uint32_t rows, const float *input)
{
    batch_clear(self, NULL, input, rows);
    step_list_outputs(origin, rows, self->rows);
    batch_add_adapters(self, origin ? step_adapters(origin) : 0);
}

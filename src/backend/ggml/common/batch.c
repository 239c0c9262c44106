#include "backend/ggml/common/batch.h"

#include <stdlib.h>

#include "compute/recurrent.h"

enum {
    BLOCK_MAX_ROWS = 512,
    /* Each row of a block passes over the cells of all. Few rows cost a GPU no more than one. */
    MIXED_BLOCK_MAX_ROWS = 32,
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

static position_range sight_range(const batch *self, uint32_t sight, const step_row *row)
{
    if (sight == SIGHT_WHOLE)
        return (position_range){0, row->span->rows};
    return attend_range(&(attend_op){.mode = sight % ATTEND_STORE},
                        &self->options->tower->groups[sight / ATTEND_STORE], row);
}

static const page_id *sight_table(const batch *self, uint32_t sight, const step_row *row)
{
    return step_pages(self->work) + row->span->tables[sight / ATTEND_STORE];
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

static bool block_find_pages(batch *self, attention_block *block)
{
    page_id lowest = UINT32_MAX;
    page_id highest = 0;
    uint32_t end = block->first_row + block->rows;
    block->first_page = (uint32_t)self->page_count;
    for (uint32_t row = block->first_row, next; row < end; row = next) {
        next = MIN(span_end_row(self, row), end);
        const page_id *table = sight_table(self, block->sight, &self->rows[row]);
        uint32_t first = sight_range(self, block->sight, &self->rows[row]).first;
        uint32_t last = sight_range(self, block->sight, &self->rows[next - 1]).end - 1;
        for (uint32_t i = first / PAGE_TOKENS; i <= last / PAGE_TOKENS; i++) {
            lowest = MIN(lowest, table[i]);
            highest = MAX(highest, table[i]);
            if (!block_add_page(self, block, table[i]))
                return false;
        }
    }
    size_t wanted_units = divide_up(block->page_count, UNIT_PAGES);
    size_t spanned_units = highest / UNIT_PAGES - lowest / UNIT_PAGES + 1;
    block->masks = true;
    block->gathers = spanned_units > MAX_SPARSENESS * wanted_units;
    block->first_cell = block->gathers ? 0 : lowest / UNIT_PAGES * CELL_UNIT;
    block->cells = (uint32_t)(block->gathers ? wanted_units : spanned_units) * CELL_UNIT;
    return true;
}

static void block_find_rows(const batch *self, attention_block *block)
{
    uint32_t last = block->first_row + block->rows - 1;
    block->first_cell = block->first_row - self->rows[block->first_row].position;
    block->cells = span_end_row(self, last) - block->first_cell;
    block->masks = self->rows[block->first_row].span != self->rows[last].span;
}

/* A part of a long span, or else as many short ones as may mix. */
static uint32_t block_end_row(const batch *self, uint32_t sight, uint32_t row)
{
    uint32_t most = sight == SIGHT_WHOLE ? BLOCK_MAX_ROWS : MIXED_BLOCK_MAX_ROWS;
    uint32_t end = span_end_row(self, row);
    if (self->rows[row].span->rows > most)
        return MIN(end, row + BLOCK_MAX_ROWS);
    while (end < self->row_count && span_end_row(self, end) - row <= most)
        end = span_end_row(self, end);
    return end;
}

static bool sight_plan(batch *self, uint32_t sight)
{
    index_range *planned = &self->sights[sight];
    if (planned->count > 0)
        return true;
    planned->first = (uint32_t)self->block_count;
    for (uint32_t row = 0, end; row < self->row_count; row = end, planned->count++) {
        end = block_end_row(self, sight, row);
        attention_block block = {.sight = sight, .first_row = row, .rows = end - row};
        if (sight == SIGHT_WHOLE)
            block_find_rows(self, &block);
        else if (!block_find_pages(self, &block))
            return false;
        if (!array_reserve(&self->blocks, &self->block_capacity, self->block_count + 1,
                           sizeof block))
            return false;
        self->blocks[self->block_count++] = block;
        SHAPE_ADD(self, block.rows, block.first_cell, block.cells, block.gathers, block.masks);
    }
    return true;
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
        position_range seen = sight_range(self, block->sight, row);
        size_t start = (size_t)i * block->cells;
        if (block->sight == SIGHT_WHOLE) {
            size_t cell = block->first_row + i - row->position - block->first_cell;
            visit(context, (stretch){start + cell, seen.end, -(int64_t)row->position});
            continue;
        }
        const page_id *table = sight_table(self, block->sight, row);
        for (uint32_t at = seen.first, count; at < seen.end; at += count) {
            size_t cell = (size_t)self->page_places[table[at / PAGE_TOKENS]] * PAGE_TOKENS;
            count = MIN(PAGE_TOKENS - at % PAGE_TOKENS, seen.end - at);
            visit(context,
                  (stretch){start + cell + at % PAGE_TOKENS, count, (int64_t)at - row->position});
        }
    }
}

/* ---- Recurrence ---- */

static void runs_plan(batch *self)
{
    recurrent_run *last = NULL;
    for (uint32_t i = 0; i < self->work->count.spans; i++) {
        const step_span *span = &step_spans(self->work)[i];
        uint32_t places = span->accepted + span->rows;
        uint32_t saved = span->save_at ? span->save_at - (span->position - span->accepted) : 0;
        recurrent_run own = {i, 1, places, places - span->guessed, saved};
        if (last && last->spans < RUN_MAX_SPANS && last->places == own.places &&
            last->firm == own.firm && last->saved == own.saved)
            last->spans++;
        else
            *(last = &self->runs[self->run_count++]) = own;
    }
    buffer_append(&self->shape, self->runs, self->run_count * sizeof *self->runs);
}

/* ---- The whole ---- */

static bool op_plan(batch *self, const op *current, uint32_t group)
{
    switch (current->kind) {
    case OP_ATTEND:
        return current->attend.mode == ATTEND_STORE ||
               sight_plan(self, sight_of(group, current->attend.mode));
    case OP_ATTEND_WHOLE:
        return sight_plan(self, SIGHT_WHOLE);
    case OP_POOL:
        SHAPE_ADD(self, self->work->count.spans);
        return true;
    case OP_DELTA:
    case OP_CARRY:
        if (self->run_count == 0 && !step_is_guess(self->work))
            runs_plan(self);
        return true;
    default:
        return true;
    }
}

static void batch_start(batch *self, const step *work, const float *input, uint32_t rows)
{
    self->work = work;
    self->input = input;
    self->row_count = self->output_count = rows;
    self->block_count = self->page_count = self->run_count = 0;
    memset(self->sights, 0, sizeof self->sights);
    if (self->shape.failed)
        buffer_free(&self->shape);
    buffer_truncate(&self->shape, 0);
    SHAPE_ADD(self, rows, work != NULL);
}

bool batch_plan(batch *self, const step *work, const float *input)
{
    const backend_options *options = self->options;
    batch_start(self, work, input, work->count.rows);
    self->output_count = step_list_rows(work, self->rows);
    bool encodes = options->tower->feed == FEED_ENCODER_FIRST && step_spans(work)->position == 0;
    SHAPE_ADD(self, self->output_count, step_is_guess(work), encodes, work->count.places > 0,
              work->count.given_floats > 0);
    for (uint32_t number = options->first_layer; number < options->end_layer; number++) {
        const layer *source = &options->tower->layers[number];
        op_list list = step_layer_ops(work, source);
        for (const op *current = list.ops; current < list.ops + list.count; current++) {
            if (step_runs(work, current) && !op_plan(self, current, source->group))
                return false;
        }
    }
    return !self->shape.failed;
}

bool batch_plan_head(batch *self, uint32_t rows, const float *input)
{
    batch_start(self, NULL, input, rows);
    return !self->shape.failed;
}

#include "backend/cpu/common/term_set.h"

#include <assert.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "base/os/pages.h"

enum {
    PREFETCH_SLACK = 8192
};

/* A step reads each stream's adapter for that stream alone, so their bytes are what it waits for.
 * Beside a quantised matrix, rounding to BF16 costs less than the matrix's own rounding. */
static tensor_type type_choose(const weight *matrix, const low_rank *term)
{
    if (term->down.type == term->up.type && term->down.type != TYPE_F32)
        return term->down.type;
    return type_traits_of(matrix->run_type)->block_values > 1 ? TYPE_BF16 : TYPE_F32;
}

/* To the nearest, and to the even one in a tie. It is a finite number. */
static uint16_t bf16_round(float value)
{
    uint32_t bits = float_to_bits(value);
    return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

/* Writes part of a factor's row as `type`, with `stride` elements from each to the next. */
static void elements_pack(const weight *factor, size_t row, size_t column, size_t count,
                          tensor_type type, uint8_t *to, size_t stride)
{
    uint8_t spare[DOWN_COLUMN_STEP * sizeof(float)];
    float values[DOWN_COLUMN_STEP];
    const uint8_t *from = weight_read(factor, row, column, count, spare);
    if (factor->type != type)
        type_decode(factor->type, from, values, count);
    for (size_t i = 0; i < count; i++) {
        if (type == TYPE_F32)
            memcpy(to + i * stride * 4, factor->type == type ? from + i * 4 : (void *)&values[i],
                   4);
        else if (factor->type == type)
            memcpy(to + i * stride * 2, from + i * 2, 2);
        else
            memcpy(to + i * stride * 2, &(uint16_t){bf16_round(values[i])}, 2);
    }
}

static void term_pack(void *context, uint32_t task, uint32_t worker)
{
    (void)worker;
    const term_set *set = context;
    const packed_term *packed = &set->terms[task];
    if (packed->ranks == 0)
        return;
    low_rank term =
        weight_term(set->items[task / set->adapters].matrix, TERM_OF_MATRIX, task % set->adapters);
    size_t size = type_bytes(packed->type, 1);
    for (size_t rank = 0; rank < term.down.rows; rank++) {
        uint8_t *start = packed->down + rank / RANK_STEP * packed->step_bytes +
                         rank % RANK_STEP * DOWN_COLUMN_STEP * size;
        for (size_t at = 0; at < term.down.columns; at += DOWN_COLUMN_STEP)
            elements_pack(&term.down, rank, at, MIN(term.down.columns - at, DOWN_COLUMN_STEP),
                          packed->type, start + at * RANK_STEP * size, 1);
    }
    size_t width = set->panel_rows;
    for (size_t row = 0; row < term.up.rows; row++) {
        uint8_t *start = packed->up + row / width * packed->panel_bytes + row % width * size;
        for (size_t at = 0; at < term.up.columns; at += DOWN_COLUMN_STEP)
            elements_pack(&term.up, row, at, MIN(term.up.columns - at, DOWN_COLUMN_STEP),
                          packed->type, start + at * width * size, width);
    }
    weight_forget_rows(&term.down, 0, term.down.rows);
    weight_forget_rows(&term.up, 0, term.up.rows);
}

static uint8_t *memory_take(term_set *set, size_t bytes)
{
    uint8_t *taken = set->memory ? set->memory + set->bytes : NULL;
    set->bytes += round_up(bytes, LINE_BYTES);
    return taken;
}

static packed_term term_place(term_set *set, const weight *matrix, uint32_t adapter)
{
    low_rank term = weight_term(matrix, TERM_OF_MATRIX, adapter);
    if (low_rank_size(&term) == 0)
        return (packed_term){0};
    packed_term packed = {.ranks = (uint32_t)round_up(low_rank_size(&term), RANK_STEP),
                          .type = type_choose(matrix, &term),
                          .scale = term.scale};
    packed.step_bytes =
        (uint32_t)type_bytes(packed.type, RANK_STEP * round_up(matrix->columns, DOWN_COLUMN_STEP));
    packed.panel_bytes = (uint32_t)type_bytes(packed.type, (size_t)packed.ranks * set->panel_rows);
    packed.down = memory_take(set, (size_t)packed.ranks / RANK_STEP * packed.step_bytes);
    packed.up = memory_take(set, divide_up(matrix->rows, set->panel_rows) * packed.panel_bytes);
    return packed;
}

/* Before the memory exists, this only adds up its size. */
static void terms_place(term_set *set)
{
    set->bytes = 0;
    for (size_t i = 0; i < set->count; i++) {
        matrix_terms *item = &set->items[i];
        assert(item->matrix);
        uint32_t all = 0;
        uint32_t most = 0;
        item->by_adapter = set->terms + i * set->adapters;
        for (uint32_t adapter = 0; adapter < set->adapters; adapter++) {
            item->by_adapter[adapter] = term_place(set, item->matrix, adapter);
            all += item->by_adapter[adapter].ranks;
            most = MAX(most, item->by_adapter[adapter].ranks);
        }
        item->mix_ranks = MIN(all, most * BATON_MAX_MIXED_ADAPTERS);
    }
}

bool term_set_load(term_set *set, const weight_set *weights, uint32_t panel_rows,
                   const backend_options *options, baton_error *error)
{
    *set = (term_set){.adapters = options->tower->adapter_count, .panel_rows = panel_rows};
    if (set->adapters == 0 || weights->count == 0)
        return true;
    set->items = calloc(weights->count, sizeof *set->items);
    set->terms = calloc(weights->count * set->adapters, sizeof *set->terms);
    if (!set->items || !set->terms)
        return error_no_memory(error);
    for (const loaded_weight *item = weights->items; item < weights->items + weights->count; item++)
        if (item->is_matrix && weight_is_adapted(item->source, TERM_OF_MATRIX))
            set->items[set->count++].matrix = item->source;
    terms_place(set);
    set->memory = pages_reserve(set->bytes + PREFETCH_SLACK);
    if (!set->memory)
        return error_set(error, BATON_ERROR_MEMORY, "no memory for %zu MiB of adapters",
                         set->bytes >> 20);
    terms_place(set);
    thread_pool *loaders = thread_pool_open(MAX(options->threads, 1), error);
    if (!loaders)
        return false;
    thread_pool_obey(loaders, options->abandon);
    thread_pool_run(loaders, (uint32_t)set->count * set->adapters, term_pack, set);
    thread_pool_close(loaders);
    return true;
}

void term_set_free(term_set *set)
{
    pages_free(set->memory, set->bytes + PREFETCH_SLACK);
    free(set->items);
    free(set->terms);
}

static int compare_matrices(const void *a, const void *b)
{
    uintptr_t first = (uintptr_t)((const matrix_terms *)a)->matrix;
    uintptr_t second = (uintptr_t)((const matrix_terms *)b)->matrix;
    return (first > second) - (first < second);
}

const matrix_terms *term_set_find(const term_set *set, const weight *matrix)
{
    if (!matrix->terms || set->count == 0)
        return NULL;
    return bsearch(&(matrix_terms){.matrix = matrix}, set->items, set->count, sizeof *set->items,
                   compare_matrices);
}

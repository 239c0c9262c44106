#include "compute/parts/low_rank.h"

#include <math.h>

#include "base/numeric.h"

/* Unlike weight_columns, it also takes a factor whose elements already lie apart. */
static weight factor_columns(const weight *whole, uint32_t first, uint32_t count, uint32_t step)
{
    size_t size = type_bytes(whole->type, 1);
    size_t stride = whole->column_stride ? whole->column_stride : size;
    weight view = weight_rows(whole, 0, whole->rows, 1);
    view.data = (const uint8_t *)view.data + first * stride;
    view.columns = count;
    view.column_stride = stride * step == size ? 0 : stride * step;
    return view;
}

bool weight_is_adapted(const weight *source, term_role role)
{
    for (uint32_t adapter = 0; adapter < weight_adapter_count(source); adapter++) {
        if (weight_term_rank(source, role, adapter) > 0)
            return true;
    }
    return false;
}

low_rank weight_term(const weight *source, term_role role, uint32_t adapter)
{
    if (weight_term_rank(source, role, adapter) == 0)
        return (low_rank){0};
    low_rank term = source->terms->items[adapter][role];
    term.up = weight_rows(&term.up, source->term_rows.first, source->rows, source->term_rows.step);
    term.down = factor_columns(&term.down, source->term_columns.first, source->columns,
                               source->term_columns.step);
    return term;
}

static void row_add_scaled(const weight *source, size_t row, float factor, float *values)
{
    for (size_t at = 0; at < source->columns; at += BLOCK_MAX_VALUES) {
        uint8_t spare[BLOCK_MAX_VALUES * sizeof(float)];
        float part[BLOCK_MAX_VALUES];
        size_t count = MIN(source->columns - at, BLOCK_MAX_VALUES);
        type_decode(source->type, weight_read(source, row, at, count, spare), part, count);
        for (size_t i = 0; i < count; i++)
            values[at + i] += factor * part[i];
    }
}

void table_add_terms(const weight *table, size_t row, const adapter_mix *mix, float *values)
{
    for (const baton_adapter_use *use = mix->items; use < mix->items + mix->count; use++) {
        if (weight_term_rank(table, TERM_OF_TABLE, use->id) == 0)
            continue;
        low_rank term = weight_term(table, TERM_OF_TABLE, use->id);
        float factors[LOW_RANK_MAX];
        weight_decode(&term.up, row, factors);
        for (uint32_t i = 0; i < low_rank_size(&term); i++)
            row_add_scaled(&term.down, i, factors[i] * (term.scale * use->scale), values);
    }
}

bool mix_is_sound(const adapter_mix *mix, uint32_t adapter_count)
{
    if (mix->count > BATON_MAX_MIXED_ADAPTERS)
        return false;
    for (uint32_t i = 0; i < mix->count; i++) {
        baton_adapter_use use = mix->items[i];
        if (use.id >= adapter_count || (i > 0 && use.id <= mix->items[i - 1].id) ||
            !isfinite(use.scale))
            return false;
    }
    return true;
}

#include "backend/cpu/common/term_product.h"

static const adapter_mix *mix_of(const workspace *space, size_t row)
{
    return &space->places[row].span->adapters;
}

void term_product_reduce(const workspace *space, const term_product *product, uint32_t row,
                         const float *input, uint32_t slice, uint32_t slices)
{
    const adapter_mix *mix = mix_of(space, row);
    float *reduced = product->reduced + row * product->stride;
    for (const baton_adapter_use *use = mix->items; use < mix->items + mix->count; use++) {
        const packed_term *term = &product->terms->by_adapter[use->id];
        size_t steps = term->ranks / RANK_STEP;
        for (size_t i = steps * slice / slices; i < steps * (slice + 1) / slices; i++)
            space->kernels->reduce(term->type, term->down + i * term->step_bytes, input,
                                   product->terms->matrix->columns, term->scale * use->scale,
                                   reduced + i * RANK_STEP);
        reduced += term->ranks;
    }
}

void term_product_fetch(const workspace *space, const term_product *product, band part,
                        panel_numbers group)
{
    const adapter_mix *last = NULL;
    for (uint32_t token = 0; product->terms && token < part.tokens; token++) {
        const adapter_mix *mix = mix_of(space, part.first + token);
        for (uint32_t item = 0; mix != last && item < mix->count; item++) {
            const packed_term *term = &product->terms->by_adapter[mix->items[item].id];
            for (size_t i = 0; term->ranks && i < group.count; i++)
                prefetch_to_read(term->up + (group.first + i * group.step) * term->panel_bytes,
                                 term->panel_bytes);
        }
        last = mix;
    }
}

void term_product_expand(const workspace *space, const term_product *product, band part,
                         panel_numbers group, float *sums)
{
    size_t width = space->kernels->panel_rows;
    for (size_t token = 0; product->terms && token < part.tokens; token++) {
        const adapter_mix *mix = mix_of(space, part.first + token);
        const float *reduced = product->reduced + (part.first + token) * product->stride;
        for (const baton_adapter_use *use = mix->items; use < mix->items + mix->count; use++) {
            const packed_term *term = &product->terms->by_adapter[use->id];
            for (size_t i = 0; term->ranks && i < group.count; i++)
                space->kernels->expand(
                    term->type, term->up + (group.first + i * group.step) * term->panel_bytes,
                    reduced, term->ranks, sums + (i * part.tokens + token) * width);
            reduced += term->ranks;
        }
    }
}

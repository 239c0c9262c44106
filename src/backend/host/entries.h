/* Entries and selections in host memory; see compute/parts/selection.h. */
#pragma once

#include "backend/host/page_store.h"

/* A state's part of one of a span's pages in the tower's paged group. `number` is from
 * tower_state_number. */
static inline uint16_t *entries_part(const page_store *store, const step *work,
                                     const step_span *span, size_t number, uint32_t page)
{
    page_id id = step_pages(work)[span->tables[store->paged_group] + page];
    return (uint16_t *)(page_store_page(store, store->paged_group, id) +
                        store->offsets[number].state);
}

/* A partial selection's row has the bits of its groups' numbers, in rising order. Any other row is
 * not written. */
static inline void selection_write(float *row, uint32_t nth, uint32_t group)
{
    row[nth] = float_from_bits(group);
}

/* The row's `nth` group. Its own unfinished one follows those that it has selected. */
static inline uint32_t selection_read(selection by, const float *row, uint32_t position,
                                      uint32_t nth)
{
    if (!selection_is_partial(by, position))
        return nth;
    return nth < by.chosen ? float_to_bits(row[nth]) : entries_seen(by.ratio, position);
}

/* How many positions those groups have, up to the row's own. */
static inline uint32_t selection_positions(selection by, uint32_t position)
{
    return selection_is_partial(by, position) ? by.chosen * by.ratio + (position + 1) % by.ratio
                                              : position + 1;
}

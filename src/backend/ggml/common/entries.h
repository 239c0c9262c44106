/* Entries and selections; see compute/parts/selection.h. A pool has a row for each slot of each
 * page, so a block of the paged group has a run of slots for each of its pages. A selection holds
 * the numbers of a block's slots, as floats. */
#pragma once

#include "backend/ggml/common/graph.h"

#define STORED_HIGHEST 65024.0f /* Still a finite half after it is rounded to Q8_0. */

static inline attention_pattern entries_pattern(const batch *work)
{
    return (attention_pattern){.group = tower_paged_group(work->options->tower)};
}

static inline size_t block_slots(const attention_block *block, uint32_t ratio)
{
    return (size_t)block->cells / PAGE_TOKENS * entries_in_page(ratio);
}

page_part entries_declare(device_state *state, entry_shape shape);
/* Stores those of the rows that end a group. */
void entries_store(translation *self, node *pool, uint32_t ratio, node *rows);

/* These two are [slots, rows] of the block with that index: 0 for an entry that the row sees, else
 * -infinity... */
node *entries_mask(translation *self, uint32_t ratio, uint32_t index);
/* ...and 0 for a group that it has selected, or its own unfinished one. Some that it does not see
 * may be among them. */
node *selection_mask(translation *self, selection by, uint32_t index);

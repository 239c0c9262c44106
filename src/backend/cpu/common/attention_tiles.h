/* Which rows of a step attend together. A tile is a few neighbouring rows of one span, or the rows
 * of several short spans whose sequences start with the same pages, which are then read once. */
#pragma once

#include "backend/cpu/common/workspace.h"

typedef struct {
    const step_span *span;
    const page_id *table;
    uint32_t row;
    position_range seen;
    /* It is a tile by itself, and `seen` counts what attention_gather.h puts together for it. */
    bool gathers;
} tile_row;

typedef struct {
    const tile_row *rows;
    uint32_t count;
    uint32_t first_segment; /* Of all that any of its rows sees. */
    uint32_t segments;
} attention_tile;

typedef struct {
    attention_tile *items;
    uint32_t count;
    uint32_t most_rows; /* In any one. */
    uint32_t most_segments;
} tile_list;

size_t tiles_bytes(uint32_t rows);
/* The most rows in one of this op's tiles. */
uint32_t tiles_most_rows(const attend_op *attend);
/* Of the rows that attend. The list lies in `memory`, which has tiles_bytes. With `split`, each
 * segment of a tile is to be a task, so fewer tiles keep the threads busy. */
tile_list tiles_list(const workspace *space, const attend_op *attend, uint32_t group, bool split,
                     void *memory);

/* Whether the first row's pages of that segment serve for the other too. */
bool rows_share_segment(const tile_row *row, const tile_row *other, uint32_t segment);

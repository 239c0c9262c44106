#include "backend/cpu/common/attention_tiles.h"

#include <stdlib.h>

#include "backend/cpu/common/attention_gather.h"

#define TILE_QUERIES 96

size_t tiles_bytes(uint32_t rows)
{
    return round_up(rows * (sizeof(tile_row) + sizeof(attention_tile)), CACHE_LINE);
}

uint32_t tiles_most_rows(const attend_op *attend)
{
    return MAX(TILE_QUERIES / (attend->heads / attend->kv_heads), 1);
}

/* Those that lie before its span. Only spans that see all of them are ever joined. */
static uint32_t whole_segments(const tile_row *row)
{
    return row->span->position / SEGMENT_TOKENS;
}

bool rows_share_segment(const tile_row *row, const tile_row *other, uint32_t segment)
{
    size_t page = (size_t)segment * SEGMENT_PAGES;
    return row->span == other->span ||
           (segment < MIN(whole_segments(row), whole_segments(other)) &&
            memcmp(row->table + page, other->table + page, sizeof(page_id[SEGMENT_PAGES])) == 0);
}

/* By their pages, so that those with the most in common are neighbours. */
static int compare_rows(const void *left, const void *right)
{
    const tile_row *a = left;
    const tile_row *b = right;
    uint32_t common = a->span == b->span ? 0 : MIN(whole_segments(a), whole_segments(b));
    for (size_t page = 0; page < (size_t)common * SEGMENT_PAGES; page += SEGMENT_PAGES) {
        if (a->table[page] != b->table[page])
            return a->table[page] < b->table[page] ? -1 : 1;
    }
    if (whole_segments(a) != whole_segments(b))
        return whole_segments(a) < whole_segments(b) ? -1 : 1;
    return (a->row > b->row) - (a->row < b->row);
}

static void tile_add(tile_list *list, const tile_row *rows, uint32_t count)
{
    position_range seen = rows->seen;
    for (uint32_t i = 1; i < count; i++)
        seen =
            (position_range){MIN(seen.first, rows[i].seen.first), MAX(seen.end, rows[i].seen.end)};
    uint32_t first = seen.first / SEGMENT_TOKENS;
    uint32_t segments = (seen.end - 1) / SEGMENT_TOKENS - first + 1;
    list->items[list->count++] = (attention_tile){rows, count, first, segments};
    list->most_rows = MAX(list->most_rows, count);
    list->most_segments = MAX(list->most_segments, segments);
}

tile_list tiles_list(const workspace *space, const attend_op *attend, uint32_t group, bool split,
                     void *memory)
{
    const state_group *state = &space->options->tower->groups[group];
    tile_row *rows = memory;
    uint32_t count = 0;
    size_t tasks = 0; /* If each row were a tile. */
    for (uint32_t row = 0; row < space->rows; row++) {
        const step_row *place = &space->places[row];
        if (!place->is_output && space->outputs_only)
            continue;
        rows[count] =
            (tile_row){place->span, step_pages(space->work) + place->span->tables[group], row,
                       attend_range(attend->mode, state, place), row_gathers(attend, place)};
        if (rows[count].gathers)
            rows[count].seen = gathered_range(attend, state, place);
        tasks += (size_t)attend->kv_heads * (split ? MAX(whole_segments(&rows[count]), 1) : 1);
        count++;
    }
    /* Spans are joined only so far as to leave a task for every thread. */
    uint32_t most = tiles_most_rows(attend);
    uint32_t most_joined = (uint32_t)MIN(most, tasks / thread_pool_size(space->threads));
    bool sees_from_start = attend->mode == ATTEND_CAUSAL || attend->mode == ATTEND_GIVEN_TOGETHER;
    if (!sees_from_start || state->kind != STATE_PAGED || space->work->count.spans == 1)
        most_joined = 0;
    if (most_joined > 1)
        qsort(rows, count, sizeof *rows, compare_rows);

    tile_list list = {.items = (attention_tile *)(rows + space->rows)};
    for (uint32_t first = 0, end; first < count; first = end) {
        for (end = first + 1; end < count && end - first < most; end++) {
            if (rows[first].gathers || rows[end].gathers)
                break;
            if (rows[end].span != rows[end - 1].span &&
                (end - first >= most_joined || !rows_share_segment(&rows[first], &rows[end], 0)))
                break;
        }
        tile_add(&list, rows + first, end - first);
    }
    return list;
}

/* A rank's part is its columns of each item in turn, row after row. It goes in as many pieces as
 * the collective needs. */
#include "backend/cpu/common/gather.h"

enum {
    TASK_FLOATS = 16384
};

/* The floats from `first` up to `end` of one rank's part, on their way in or out. */
typedef struct {
    const divided_rows *items;
    uint32_t count;
    uint32_t rank;
    size_t first;
    size_t end;
    uint8_t *outbox; /* One of these two is NULL. */
    const uint8_t *inbox;
} piece;

static size_t row_floats(const divided_rows *items, uint32_t count, uint32_t rank)
{
    size_t floats = 0;
    for (uint32_t i = 0; i < count; i++)
        floats += range_size(items[i].columns->parts[rank]);
    return floats;
}

static void floats_copy(void *context, uint32_t task, uint32_t worker)
{
    (void)worker;
    const piece *part = context;
    size_t first = part->first + (size_t)task * TASK_FLOATS;
    size_t end = MIN(first + TASK_FLOATS, part->end);
    size_t width = row_floats(part->items, part->count, part->rank);
    for (size_t row = width ? first / width : 0, at = row * width; at < end; row++) {
        for (const divided_rows *item = part->items; item < part->items + part->count; item++) {
            index_range columns = item->columns->parts[part->rank];
            size_t from = MAX(at, first);
            size_t to = MIN(at + range_size(columns), end);
            if (from < to) {
                float *own =
                    item->rows.floats + row * item->rows.stride + columns.first + (from - at);
                size_t offset = (from - part->first) * sizeof *own;
                if (part->outbox)
                    memcpy(part->outbox + offset, own, (to - from) * sizeof *own);
                else
                    memcpy(own, part->inbox + offset, (to - from) * sizeof *own);
            }
            at += range_size(columns);
        }
    }
}

static void piece_copy(const workspace *space, piece part)
{
    thread_pool_run(space->threads, (uint32_t)divide_up(part.end - part.first, TASK_FLOATS),
                    floats_copy, &part);
}

void rows_gather(const workspace *space, const divided_rows *items, uint32_t count, size_t rows,
                 gather_reach reach)
{
    collective *ranks = space->options->ranks;
    size_t totals[MAX_RANKS] = {0};
    size_t longest = 0;
    for (uint32_t rank = reach == GATHER_TO_FIRST; rank < ranks->count; rank++) {
        totals[rank] = rows * row_floats(items, count, rank);
        longest = MAX(longest, totals[rank]);
    }
    size_t step_floats = ranks->capacity / sizeof(float);
    for (size_t at = 0; at < longest && !ranks->abandoned; at += step_floats) {
        size_t sizes[MAX_RANKS] = {0};
        const uint8_t *parts[MAX_RANKS];
        for (uint32_t rank = 0; rank < ranks->count; rank++)
            sizes[rank] = MIN(totals[rank] - MIN(at, totals[rank]), step_floats) * sizeof(float);
        piece_copy(space,
                   (piece){items, count, ranks->rank, at, at + sizes[ranks->rank] / sizeof(float),
                           ranks->outbox(ranks), NULL});
        ranks->gather(ranks, sizes, reach, parts);
        for (uint32_t rank = 0; rank < ranks->count && !ranks->abandoned; rank++) {
            if (rank != ranks->rank && (reach == GATHER_TO_ALL || ranks->rank == 0))
                piece_copy(space, (piece){items, count, rank, at, at + sizes[rank] / sizeof(float),
                                          NULL, parts[rank]});
        }
    }
}

void values_gather(const workspace *space, const op_gathers *due)
{
    divided_rows items[GATHER_MAX_VALUES];
    for (uint32_t i = 0; i < due->count; i++)
        items[i] = (divided_rows){space->values[due->values[i].value], due->values[i].columns};
    if (due->count > 0)
        rows_gather(space, items, due->count, space->rows, due->reach);
}

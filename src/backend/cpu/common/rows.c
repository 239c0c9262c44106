#include "backend/cpu/common/rows.h"

typedef struct {
    uint32_t rows;
    uint32_t together;
    row_task *task;
    const void *context;
} row_loop;

static void run_neighbours(void *context, uint32_t index, uint32_t worker)
{
    const row_loop *loop = context;
    uint32_t end = MIN((index + 1) * loop->together, loop->rows);
    for (uint32_t row = index * loop->together; row < end; row++)
        loop->task(loop->context, row, worker);
}

void rows_run(const workspace *space, uint32_t together, row_task *task, const void *context)
{
    thread_pool_run(space->threads, (uint32_t)divide_up(space->rows, together), run_neighbours,
                    &(row_loop){space->rows, together, task, context});
}

#define FEWEST_COLUMNS 512

typedef struct {
    size_t width;
    size_t part_width;
    uint32_t parts;
    columns_task *task;
    const void *context;
} column_loop;

static void run_columns(void *context, uint32_t index, uint32_t worker)
{
    (void)worker;
    const column_loop *loop = context;
    size_t first = index % loop->parts * loop->part_width;
    loop->task(loop->context, index / loop->parts, first,
               MIN(first + loop->part_width, loop->width));
}

void columns_run(const workspace *space, size_t width, columns_task *task, const void *context)
{
    size_t wanted = divide_up(thread_pool_size(space->threads), space->rows);
    size_t part_width = round_up(divide_up(width, wanted), FEWEST_COLUMNS);
    column_loop loop = {width, part_width, (uint32_t)divide_up(width, part_width), task, context};
    thread_pool_run(space->threads, space->rows * loop.parts, run_columns, &loop);
}

static void find_turns(const void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const workspace *space = context;
    const rope *rotation = space->turns->rotation;
    float *cosines = space->turns->floats + (size_t)row * 2 * rotation->pairs;
    rope_turns_by_axis(span_rope(space->places[row].span, rotation), space->places[row].place.axes,
                       cosines, cosines + rotation->pairs);
}

void rows_find_turns(const workspace *space, const rope *rotation)
{
    if (!rotation || rotation == space->turns->rotation)
        return;
    space->turns->rotation = rotation;
    rows_run(space, 1, find_turns, space);
}

#include "backend/cpu/common/workspace.h"

static void pool_span(const workspace *space, pool_op pool, size_t first_row, size_t rows)
{
    size_t width = space->widths[pool.value];
    float *restrict last = workspace_row(space, pool.value, first_row + rows - 1);
    for (size_t row = 0; row + 1 < rows; row++) {
        const float *restrict other = workspace_row(space, pool.value, first_row + row);
        if (pool.kind == POOLING_FIRST) {
            memcpy(last, other, width * sizeof *last);
            return;
        }
        for (size_t i = 0; i < width; i++)
            last[i] = pool.kind == POOLING_MEAN ? last[i] + other[i] : MAX(last[i], other[i]);
    }
    for (size_t i = 0; pool.kind == POOLING_MEAN && i < width; i++)
        last[i] /= (float)rows;
}

static void run(const workspace *space, const op *current)
{
    for (uint32_t row = 0; row < space->rows; row += space->places[row].span->rows)
        pool_span(space, current->pool, row, space->places[row].span->rows);
}

const cpu_op cpu_pool = {.run = run};

#include <math.h>

#include "backend/reference/common/workspace.h"

static void run_span(reference *self, const op *current, const step_span *span, uint32_t first_row)
{
    pool_op pool = current->pool;
    uint32_t last_row = first_row + span->rows - 1;
    for (size_t i = 0; i < self->options.tower->value_widths[pool.value]; i++) {
        double sum = 0;
        double highest = -INFINITY;
        for (uint32_t row = first_row; row <= last_row; row++) {
            sum += value_row(self, pool.value, row)[i];
            highest = fmax(highest, value_row(self, pool.value, row)[i]);
        }
        float first = value_row(self, pool.value, first_row)[i];
        value_row(self, pool.value, last_row)[i] = pool.kind == POOLING_FIRST ? first
                                                   : pool.kind == POOLING_MEAN
                                                       ? (float)(sum / span->rows)
                                                       : (float)highest;
    }
}

const reference_op reference_pool = {.run_span = run_span};

#include "backend/reference/common/workspace.h"

static void run_span(reference *self, const op *current, const step_span *span, uint32_t first_row)
{
    const unfold_op *unfold = &current->unfold;
    for (uint32_t row = 0; row < span->rows; row++) {
        float *output = value_row(self, unfold->output, first_row + row);
        for (size_t i = 0; i < (size_t)unfold->channels * UNFOLD_TAPS; i++) {
            unfold_tap tap = unfold->taps[i % UNFOLD_TAPS];
            size_t column = tap.first_column + i / UNFOLD_TAPS;
            output[i] = 0;
            if (unfold_tap_is_inside(tap, &(step_row){.span = span, .position = row}))
                output[i] = value_row(self, tap.value, first_row + row + tap.shift)[column];
        }
    }
}

const reference_op reference_unfold = {.run_span = run_span};

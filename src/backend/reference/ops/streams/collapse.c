#include "backend/reference/common/arithmetic.h"

static void run_row(reference *self, const op *current, uint32_t row)
{
    const collapse_op *collapse = &current->collapse;
    const uint32_t *widths = self->options.tower->value_widths;
    uint32_t width = widths[collapse->output];
    uint32_t streams = widths[collapse->input] / width;
    memset(self->sums, 0, width * sizeof *self->sums);
    for (size_t stream = 0; stream < streams; stream++) {
        double share = 1.0 / streams;
        if (collapse->kind == COLLAPSE_SCORED)
            share = sigmoid(reference_stream_score(self, &collapse->scores, row, 0, stream)) +
                    collapse->scores.epsilon;
        for (size_t i = 0, at = stream * width; i < width; i++, at++) {
            if (collapse->kind == COLLAPSE_GATED)
                share = value_row(self, collapse->gates, row)[at];
            self->sums[i] += share * value_row(self, collapse->input, row)[at];
        }
    }
    for (size_t i = 0; i < width; i++)
        value_row(self, collapse->output, row)[i] = (float)self->sums[i];
}

const reference_op reference_collapse = {.run_row = run_row};

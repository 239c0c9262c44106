#include "backend/reference/common/arithmetic.h"

static void run_row(reference *self, const op *current, uint32_t row)
{
    const combine_op *combine = &current->combine;
    const uint32_t *widths = self->options.tower->value_widths;
    reference_read_input(self, combine->norm, combine->input, row);
    const float *operand = value_row(self, combine->operand, row);
    for (uint32_t i = 0; i < widths[combine->output]; i++) {
        double value = reference_activate(combine->activation, self->normed[i]);
        if (combine->join != JOIN_NONE) {
            double other = operand[i / (widths[combine->output] / widths[combine->operand])];
            value = combine->join == JOIN_ADD ? value + other : value * other;
        }
        value_row(self, combine->output, row)[i] = (float)scaled(value, combine->scale);
    }
}

const reference_op reference_combine = {.run_row = run_row};

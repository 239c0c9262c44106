#include "backend/reference/common/arithmetic.h"

static void parts_normalise(reference *self, const combine_op *combine, uint32_t row)
{
    uint32_t width = self->options.tower->value_widths[combine->input];
    uint32_t size = width / combine->norm_parts;
    row_norm bare = {.kind = combine->norm.kind, .epsilon = combine->norm.epsilon};
    for (uint32_t at = 0; at < width; at += size)
        reference_normalise(self, bare, value_row(self, combine->input, row) + at,
                            self->normed + at, size);
    if (combine->norm.gain)
        weight_decode(combine->norm.gain, 0, self->weights);
    for (uint32_t i = 0; combine->norm.gain && i < width; i++)
        self->normed[i] *= self->weights[i];
}

static void run_row(reference *self, const op *current, uint32_t row)
{
    const combine_op *combine = &current->combine;
    const uint32_t *widths = self->options.tower->value_widths;
    if (combine->norm_parts)
        parts_normalise(self, combine, row);
    else
        reference_read_input(self, combine->norm, combine->input, row);
    const float *operand = value_row(self, combine->operand, row);
    for (uint32_t i = 0; i < widths[combine->output]; i++) {
        double value = reference_activate(combine->activation, self->normed[i]);
        if (combine->join != JOIN_NONE) {
            double other = operand[i / (widths[combine->output] / widths[combine->operand])];
            value = combine->join == JOIN_ADD ? value + other : value * other;
        }
        value = scaled(value, combine->scale);
        if (combine->bounds.apply)
            value = MIN(MAX(value, combine->bounds.least), combine->bounds.most);
        value_row(self, combine->output, row)[i] = (float)value;
    }
}

const reference_op reference_combine = {.run_row = run_row};

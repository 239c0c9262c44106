#include "backend/reference/common/arithmetic.h"

static void run_row(reference *self, const op *current, uint32_t row)
{
    const gated_op *gated = &current->gated;
    reference_read_input(self, gated->norm, gated->input, row);
    reference_matrix_terms(self, gated->gate, row, self->terms[0]);
    reference_matrix_terms(self, gated->up, row, self->terms[1]);
    matrix_choice gate = {gated->gate, gated->gate_bias, 0};
    matrix_choice up = {gated->up, gated->up_bias, 0};
    float *output = value_row(self, gated->output, row);
    for (uint32_t i = 0; i < gated->gate->rows; i++) {
        double opening = reference_multiply(self, gate, self->normed, i) + self->terms[0][i];
        double value = reference_multiply(self, up, self->normed, i) + self->terms[1][i];
        output[i] = (float)reference_gate(gated->activation, opening, value);
    }
}

const reference_op reference_gated = {.run_row = run_row};

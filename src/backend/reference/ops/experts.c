#include "backend/reference/common/arithmetic.h"

static void run_row(reference *self, const op *current, uint32_t row)
{
    const experts_op *experts = &current->experts;
    reference_read_input(self, experts->norm, experts->input, row);
    const float *ids = value_row(self, experts->ids, row);
    const float *shares = value_row(self, experts->shares, row);
    float *output = value_row(self, experts->output, row);
    uint32_t width = experts->down.matrices->rows;
    for (uint32_t i = 0; i < width; i++)
        self->sums[i] = experts->accumulate ? output[i] : 0;
    for (uint32_t rank = 0; rank < experts->chosen; rank++) {
        uint32_t expert = (uint32_t)ids[rank];
        reference_multiply_gated(
            self, (matrix_choice){experts->gate.matrices, experts->gate.biases, expert},
            (matrix_choice){experts->up.matrices, experts->up.biases, expert}, experts->activation,
            experts->up_cap, self->hidden);
        matrix_choice down = {experts->down.matrices, experts->down.biases, expert};
        for (uint32_t i = 0; i < width; i++)
            self->sums[i] += shares[rank] * reference_multiply(self, down, self->hidden, i);
    }
    for (uint32_t i = 0; i < width; i++)
        output[i] = (float)self->sums[i];
}

const reference_op reference_experts = {.run_row = run_row};

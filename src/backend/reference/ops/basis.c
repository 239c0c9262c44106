#include <math.h>

#include "backend/reference/common/arithmetic.h"
#include "compute/parts/hadamard.h"

static void run_row(reference *self, const op *current, uint32_t row)
{
    const basis_op *change = &current->basis;
    const float *order = basis_floats(change->basis.order);
    const float *signs = basis_floats(change->basis.signs);
    uint32_t block = change->basis.block;
    reference_read_input(self, change->norm, change->input, row);
    for (uint32_t i = 0; i < self->options.tower->value_widths[change->output]; i++) {
        double sum = 0;
        for (uint32_t j = i - i % block; j < i - i % block + block; j++)
            sum += hadamard_sign(i % block, j % block) * (signs ? signs[j] : 1.0) *
                   self->normed[order ? (uint32_t)order[j] : j];
        value_row(self, change->output, row)[i] = (float)(sum / sqrt(block));
    }
}

const reference_op reference_basis = {.run_row = run_row};

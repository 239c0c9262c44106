#include "backend/reference/common/arithmetic.h"

static void run_row(reference *self, const op *current, uint32_t row)
{
    const gated_op *gated = &current->gated;
    reference_read_input(self, gated->norm, gated->input, row);
    reference_multiply_gated(self, (matrix_choice){gated->gate, gated->gate_bias, 0},
                             (matrix_choice){gated->up, gated->up_bias, 0}, gated->activation, 0,
                             value_row(self, gated->output, row));
}

const reference_op reference_gated = {.run_row = run_row};

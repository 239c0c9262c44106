#include "backend/host/carry.h"
#include "backend/reference/common/workspace.h"

static size_t scratch_floats(const tower *model, const op *current)
{
    return model->value_widths[current->carry.input];
}

static void run_span(reference *self, const op *current, const step_span *span, uint32_t first_row)
{
    const carry_op *carry = &current->carry;
    size_t width = self->options.tower->value_widths[carry->input];
    carry_rows rows = {value_row(self, carry->input, first_row),
                       value_row(self, carry->output, first_row), width, width};
    recurrent_part part =
        recurrent_part_of(&self->host.store, self->work, span, reference_state(self, current));
    carry_span(carry, span, part, rows, self->scratch);
}

const reference_op reference_carry = {.run_span = run_span, .scratch_floats = scratch_floats};

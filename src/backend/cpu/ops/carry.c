#include "backend/host/carry.h"
#include "backend/cpu/common/workspace.h"

static scratch_size scratch(const workspace *space, const op *current, uint32_t rows)
{
    (void)rows;
    return (scratch_size){.shared_bytes = space->widths[current->carry.input] * sizeof(float)};
}

static void run(const workspace *space, const op *current)
{
    const carry_op *carry = &current->carry;
    size_t state = workspace_state(space, current);
    for (uint32_t row = 0; row < space->rows; row += space->places[row].span->rows) {
        const step_span *span = space->places[row].span;
        carry_rows rows = {workspace_row(space, carry->input, row),
                           workspace_row(space, carry->output, row),
                           space->values[carry->input].stride, space->widths[carry->input]};
        carry_span(carry, span, recurrent_part_of(space->store, space->work, span, state), rows,
                   (float *)space->shared);
    }
}

const cpu_op cpu_carry = {scratch, run};

#include "compute/ops/convolve.h"

#include "base/numeric.h"

#define OP_STRUCT convolve_op

static const op_field fields[] = {
    NUMBER_FIELD(input),
    NUMBER_FIELD(output),
    NUMBER_FIELD(taps),
    POINTER_FIELD(ROLE_FLOATS, filters),
    NUMBER_FIELD(newest_first),
    POINTER_FIELD(ROLE_FLOATS, bias),
    ACTIVATION_FIELDS(activation),
    NUMBER_FIELD(gates_input),
    NUMBER_FIELD(input_gate),
    NUMBER_FIELD(gates_output),
    NUMBER_FIELD(output_gate),
    NUMBER_FIELD(adds_input),
    NUMBER_FIELD(heads),
    NUMBER_FIELD(row_filters),
    NUMBER_FIELD(scale),
    NUMBER_FIELD(accumulate),
};

static op_state state(const void *item, const uint32_t *value_widths)
{
    const convolve_op *convolve = item;
    size_t width = round_up(value_widths[convolve->input], CONVOLVE_STRIP);
    return (op_state){.floats = (convolve->taps - 1) * width,
                      .journal_floats = RECURRENT_MAX_GUESSES * width};
}

const op_declaration convolve_declaration = {fields, .field_count = COUNT_OF(fields),
                                             .state = state};

#include "compute/ops/gated.h"

#include "base/numeric.h"

#define OP_STRUCT gated_op

static const op_field fields[] = {
    NUMBER_FIELD(input),
    NORM_FIELDS(norm),
    POINTER_FIELD(ROLE_MATRIX, gate),
    POINTER_FIELD(ROLE_MATRIX, up),
    POINTER_FIELD(ROLE_FLOATS, gate_bias),
    POINTER_FIELD(ROLE_FLOATS, up_bias),
    NUMBER_FIELD(output),
    ACTIVATION_FIELDS(activation),
};

const op_declaration gated_declaration = {fields, .field_count = COUNT_OF(fields),
                                          .applies_adapters = true};

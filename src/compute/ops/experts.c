#include "compute/ops/experts.h"

#include "base/numeric.h"

#define OP_STRUCT experts_op

static const op_field fields[] = {
    NUMBER_FIELD(input),
    NORM_FIELDS(norm),
    NUMBER_FIELD(ids),
    NUMBER_FIELD(shares),
    NUMBER_FIELD(count),
    NUMBER_FIELD(chosen),
    STACK_FIELD(gate.matrices, count, chosen),
    POINTER_FIELD(ROLE_FLOATS, gate.biases),
    STACK_FIELD(up.matrices, count, chosen),
    POINTER_FIELD(ROLE_FLOATS, up.biases),
    STACK_FIELD(down.matrices, count, chosen),
    POINTER_FIELD(ROLE_FLOATS, down.biases),
    ACTIVATION_FIELDS(activation),
    NUMBER_FIELD(up_cap),
    NUMBER_FIELD(output),
    NUMBER_FIELD(accumulate),
};

const op_declaration experts_declaration = {fields, .field_count = COUNT_OF(fields)};

#include "compute/ops/combine.h"

#include "base/numeric.h"

#define OP_STRUCT combine_op

static const op_field fields[] = {
    NUMBER_FIELD(input),        NORM_FIELDS(norm),         ACTIVATION_FIELDS(activation),
    NUMBER_FIELD(join),         NUMBER_FIELD(operand),     NUMBER_FIELD(scale),
    NUMBER_FIELD(output),       NUMBER_FIELD(norm_parts),  NUMBER_FIELD(bounds.apply),
    NUMBER_FIELD(bounds.least), NUMBER_FIELD(bounds.most),
};

const op_declaration combine_declaration = {fields, .field_count = COUNT_OF(fields)};

#include "compute/ops/streams/collapse.h"

#include "base/numeric.h"

#define OP_STRUCT collapse_op

static const op_field fields[] = {
    NUMBER_FIELD(input), NUMBER_FIELD(output),         NUMBER_FIELD(kind),
    NUMBER_FIELD(gates), STREAM_SCORES_FIELDS(scores),
};

const op_declaration collapse_declaration = {fields, .field_count = COUNT_OF(fields)};

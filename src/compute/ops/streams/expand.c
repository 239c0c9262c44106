#include "compute/ops/streams/expand.h"

#include "base/numeric.h"

#define OP_STRUCT expand_op

static const op_field fields[] = {
    NUMBER_FIELD(input), NUMBER_FIELD(output),         NUMBER_FIELD(kind),
    NUMBER_FIELD(gates), STREAM_SCORES_FIELDS(scores), NUMBER_FIELD(rounds),
};

const op_declaration expand_declaration = {fields, .field_count = COUNT_OF(fields)};

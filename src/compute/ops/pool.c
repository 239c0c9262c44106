#include "compute/ops/pool.h"

#include "base/numeric.h"

#define OP_STRUCT pool_op

static const op_field fields[] = {
    NUMBER_FIELD(value),
    NUMBER_FIELD(kind),
};

const op_declaration pool_declaration = {fields, .field_count = COUNT_OF(fields),
                                         .joins_rows = true};

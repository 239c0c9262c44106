#include "compute/ops/unfold.h"

#include "base/numeric.h"

#define OP_STRUCT unfold_op

static const op_field fields[] = {
    NUMBER_FIELD(taps),
    NUMBER_FIELD(channels),
    NUMBER_FIELD(output),
};

const op_declaration unfold_declaration = {fields, .field_count = COUNT_OF(fields),
                                           .joins_rows = true};

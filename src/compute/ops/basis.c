#include "compute/ops/basis.h"

#include "base/numeric.h"

#define OP_STRUCT basis_op

static const op_field fields[] = {
    NUMBER_FIELD(input),
    NORM_FIELDS(norm),
    POINTER_FIELD(ROLE_TABLE, basis.order),
    POINTER_FIELD(ROLE_TABLE, basis.signs),
    NUMBER_FIELD(basis.block),
    NUMBER_FIELD(output),
};

const op_declaration basis_declaration = {fields, .field_count = COUNT_OF(fields)};

#include "compute/ops/project_heads.h"

#include "base/numeric.h"

#define OP_STRUCT project_heads_op

static const op_field fields[] = {
    NUMBER_FIELD(input),  STACK_FIELD(matrices, heads, heads),
    NUMBER_FIELD(heads),  NUMBER_FIELD(kept),
    NUMBER_FIELD(output),
};

const op_declaration project_heads_declaration = {fields, .field_count = COUNT_OF(fields)};

#include "compute/ops/sparse/select.h"

#define OP_STRUCT select_op

static const op_field fields[] = {
    NUMBER_FIELD(query),      NUMBER_FIELD(key),     NUMBER_FIELD(weights),
    NUMBER_FIELD(weighted),   NUMBER_FIELD(heads),   NUMBER_FIELD(size),
    NORM_FIELDS(query_norm),  NORM_FIELDS(key_norm), POINTER_FIELD(ROLE_ROPE, rope),
    SELECTION_FIELDS(output),
};

static op_cost cost(const void *item)
{
    const select_op *select = item;
    return (op_cost){.position_products =
                         (double)select->heads * select->size / select->output.ratio};
}

static op_state state(const void *item, const uint32_t *value_widths)
{
    (void)value_widths;
    const select_op *select = item;
    return (op_state){.entries = {select->output.ratio, select->size}};
}

const op_declaration select_declaration = {fields, .field_count = COUNT_OF(fields), .cost = cost,
                                           .state = state};

#include "compute/ops/attend_whole.h"

#include "base/numeric.h"

#define OP_STRUCT attend_whole_op

static const op_field fields[] = {
    NUMBER_FIELD(query),
    NUMBER_FIELD(key),
    NUMBER_FIELD(value),
    NUMBER_FIELD(output),
    NUMBER_FIELD(heads),
    NUMBER_FIELD(kv_heads),
    NUMBER_FIELD(key_size),
    NUMBER_FIELD(value_size),
    NUMBER_FIELD(scale),
    POSITION_BIAS_FIELDS(bias),
    POINTER_FIELD(ROLE_ROPE, rope),
    NUMBER_FIELD(window),
    NORM_FIELDS(query_norm),
    NORM_FIELDS(key_norm),
    NORM_FIELDS(value_norm),
};

static op_cost cost(const void *item)
{
    const attend_whole_op *attend = item;
    return (op_cost){.position_products =
                         (double)attend->heads * (attend->key_size + attend->value_size)};
}

const op_declaration attend_whole_declaration = {fields, .field_count = COUNT_OF(fields),
                                                 .joins_rows = true, .cost = cost};

#include "compute/ops/attend.h"

#include "base/numeric.h"

#define OP_STRUCT attend_op

static const op_field fields[] = {
    NUMBER_FIELD(query),
    NUMBER_FIELD(key),
    NUMBER_FIELD(value),
    NUMBER_FIELD(output),
    NUMBER_FIELD(heads),
    NUMBER_FIELD(kv_heads),
    NUMBER_FIELD(key_size),
    NUMBER_FIELD(value_size),
    NORM_FIELDS(query_norm),
    NUMBER_FIELD(growth.rate),
    NUMBER_FIELD(growth.period),
    NORM_FIELDS(key_norm),
    POINTER_FIELD(ROLE_ROPE, rope),
    NUMBER_FIELD(scale),
    NORM_FIELDS(value_norm),
    NUMBER_FIELD(score_cap),
    POINTER_FIELD(ROLE_FLOATS, sinks),
    NUMBER_FIELD(has_row_sinks),
    NUMBER_FIELD(row_sinks),
    POINTER_FIELD(ROLE_FLOATS, query_bias.table),
    NUMBER_FIELD(query_bias.shares),
    NUMBER_FIELD(shares_kv),
    NUMBER_FIELD(kv_layer),
    NUMBER_FIELD(gated),
    NUMBER_FIELD(mode),
    POSITION_BIAS_FIELDS(bias),
    NUMBER_FIELD(is_latent),
    NUMBER_FIELD(entry_ratio),
    NUMBER_FIELD(entry_state),
    SELECTION_FIELDS(selection),
    NUMBER_FIELD(turns_back),
};

static op_cost cost(const void *item)
{
    const attend_op *attend = item;
    double products = (double)attend->heads * (attend->key_size + attend->value_size);
    selection by = attend->selection;
    if (attend_stores_entries(attend))
        return (op_cost){0};
    if (by.chosen)
        return (op_cost){.row_products =
                             products * by.chosen * (attend->entry_ratio ? 1 : by.ratio)};
    return (op_cost){.position_products = products / MAX(attend->entry_ratio, 1)};
}

static op_state state(const void *item, const uint32_t *value_widths)
{
    (void)value_widths;
    const attend_op *attend = item;
    if (attend_stores_entries(attend))
        return (op_state){.entries = {attend->entry_ratio, attend->key_size}};
    return (op_state){attend_kv_shape(attend), .is_read_only = !attend_stores(attend),
                      .is_shared = attend->shares_kv, .owner = attend->kv_layer};
}

const op_declaration attend_declaration = {fields, .field_count = COUNT_OF(fields), .cost = cost,
                                           .state = state};

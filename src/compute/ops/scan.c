#include "compute/ops/scan.h"

#define OP_STRUCT scan_op

static const op_field fields[] = {
    NUMBER_FIELD(mixed),
    NUMBER_FIELD(steps),
    NUMBER_FIELD(gate),
    NUMBER_FIELD(output),
    NUMBER_FIELD(heads),
    NUMBER_FIELD(head_size),
    NUMBER_FIELD(groups),
    NUMBER_FIELD(state_size),
    POINTER_FIELD(ROLE_FLOATS, step_biases),
    POINTER_FIELD(ROLE_FLOATS, rates),
    POINTER_FIELD(ROLE_FLOATS, skips),
    NUMBER_FIELD(rates_are_logs),
    NORM_FIELDS(norm),
};

static op_cost cost(const void *item)
{
    const scan_op *scan = item;
    return (op_cost){.row_products = 3.0 * (double)scan_width(scan) * scan->state_size};
}

static op_state state(const void *item, const uint32_t *value_widths)
{
    (void)value_widths;
    const scan_op *scan = item;
    scan_layout layout = scan_layout_of(scan);
    return heads_state(scan->heads, layout.state_floats, layout.record_floats);
}

const op_declaration scan_declaration = {fields, .field_count = COUNT_OF(fields), .cost = cost,
                                         .state = state};

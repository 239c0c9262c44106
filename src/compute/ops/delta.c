#include "compute/ops/delta.h"

#include "base/numeric.h"

#define OP_STRUCT delta_op

static const op_field fields[] = {
    NUMBER_FIELD(mixed),
    NUMBER_FIELD(strengths),
    NUMBER_FIELD(decays),
    NUMBER_FIELD(gate),
    NUMBER_FIELD(output),
    NUMBER_FIELD(key_heads),
    NUMBER_FIELD(value_heads),
    NUMBER_FIELD(key_size),
    NUMBER_FIELD(value_size),
    NUMBER_FIELD(heads_take_turns),
    NUMBER_FIELD(mixed_by_key_head),
    NUMBER_FIELD(decays_by_key_head),
    NUMBER_FIELD(taps),
    POINTER_FIELD(ROLE_FLOATS, filters),
    POINTER_FIELD(ROLE_FLOATS, decay_biases),
    POINTER_FIELD(ROLE_FLOATS, rates),
    NUMBER_FIELD(rates_are_logs),
    NORM_FIELDS(norm),
    POINTER_FIELD(ROLE_FLOATS, key_filters),
    POINTER_FIELD(ROLE_FLOATS, value_filters),
    NUMBER_FIELD(keys),
    NUMBER_FIELD(values),
    NUMBER_FIELD(decays_by_key),
    NUMBER_FIELD(least_decay),
    NUMBER_FIELD(gate_is_sigmoid),
};

/* Where a value head starts in a `mixed` that goes by key head. */
static size_t value_column(const delta_op *delta, size_t head)
{
    size_t sharers = delta->value_heads / delta->key_heads;
    size_t keys = 2 * (size_t)delta->key_size;
    return head / sharers * (keys + 2 * sharers * delta->value_size) + keys +
           head % sharers * delta->value_size;
}

void delta_parts(const delta_op *delta, uint32_t head, delta_part parts[DELTA_PARTS])
{
    delta_layout layout = delta_layout_of(delta);
    bool apart = delta->key_filters != NULL;
    size_t keys = apart ? 0 : (size_t)delta->key_heads * delta->key_size;
    size_t key_head = delta->heads_take_turns ? head % delta->key_heads
                                              : head / (delta->value_heads / delta->key_heads);
    size_t size = delta->key_size;
    size_t query = key_head * size;
    size_t value = 2 * keys + (size_t)head * delta->value_size;
    parts[0] = (delta_part){delta->mixed, delta->filters, query, query, 0, size};
    parts[1] = (delta_part){apart ? delta->keys : delta->mixed,
                            apart ? delta->key_filters : delta->filters,
                            keys + query,
                            keys + query,
                            layout.key_floats,
                            size};
    parts[2] = (delta_part){apart ? delta->values : delta->mixed,
                            apart ? delta->value_filters : delta->filters,
                            value,
                            value,
                            2 * layout.key_floats,
                            delta->value_size};
    if (!delta->mixed_by_key_head)
        return;
    parts[1].column = value_column(delta, key_head * delta->value_heads / delta->key_heads) - size;
    parts[0].column = parts[1].column - size;
    parts[2].column = value_column(delta, head);
}

delta_starts delta_starts_of(const delta_op *delta, uint32_t head)
{
    size_t sharers = delta->value_heads / delta->key_heads;
    delta_starts columns = {head, head * delta_decay_count(delta),
                            (size_t)head * delta->value_size};
    if (delta->decays_by_key_head) {
        columns.strengths += head / sharers * sharers;
        columns.decays = columns.strengths + sharers;
    }
    if (delta->mixed_by_key_head)
        columns.gate = value_column(delta, head) + sharers * delta->value_size;
    return columns;
}

static op_cost cost(const void *item)
{
    const delta_op *delta = item;
    return (op_cost){.row_products =
                         4.0 * delta->value_heads * delta->key_size * delta->value_size};
}

static op_state state(const void *item, const uint32_t *value_widths)
{
    (void)value_widths;
    const delta_op *delta = item;
    delta_layout layout = delta_layout_of(delta);
    return heads_state(delta->value_heads, layout.state_floats, layout.record_floats);
}

const op_declaration delta_declaration = {fields, .field_count = COUNT_OF(fields), .cost = cost,
                                          .state = state};

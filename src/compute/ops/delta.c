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

void delta_parts(const delta_op *delta, uint32_t head, delta_part parts[DELTA_PARTS])
{
    delta_layout layout = delta_layout_of(delta);
    bool apart = delta->key_filters != NULL;
    size_t keys = apart ? 0 : (size_t)delta->key_heads * delta->key_size;
    size_t key_head = delta->heads_take_turns ? head % delta->key_heads
                                              : head / (delta->value_heads / delta->key_heads);
    parts[0] =
        (delta_part){delta->mixed, delta->filters, key_head * delta->key_size, 0, delta->key_size};
    parts[1] = (delta_part){apart ? delta->keys : delta->mixed,
                            apart ? delta->key_filters : delta->filters, keys + parts[0].channel,
                            layout.key_floats, delta->key_size};
    parts[2] = (delta_part){
        apart ? delta->values : delta->mixed, apart ? delta->value_filters : delta->filters,
        2 * keys + (size_t)head * delta->value_size, 2 * layout.key_floats, delta->value_size};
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
    size_t heads = delta->value_heads;
    return (op_state){.floats = heads * layout.state_floats,
                      .journal_floats = heads * RECURRENT_MAX_GUESSES * layout.record_floats};
}

const op_declaration delta_declaration = {fields, .field_count = COUNT_OF(fields), .cost = cost,
                                          .state = state};

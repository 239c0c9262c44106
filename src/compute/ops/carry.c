#include "compute/ops/carry.h"

#include "base/numeric.h"

#define OP_STRUCT carry_op

static const op_field fields[] = {
    NUMBER_FIELD(input),
    NUMBER_FIELD(output),
    NUMBER_FIELD(keeps),
};

/* One more row of the journal is what the last guess has kept. */
static op_state state(const void *item, const uint32_t *value_widths)
{
    size_t width = value_widths[((const carry_op *)item)->input];
    return (op_state){.floats = width, .journal_floats = (RECURRENT_MAX_GUESSES + 1) * width};
}

const op_declaration carry_declaration = {fields, .field_count = COUNT_OF(fields), .state = state};

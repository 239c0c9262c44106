#include "compute/ops/sparse/compress.h"

#define OP_STRUCT compress_op

static const op_field fields[] = {
    NUMBER_FIELD(input),
    NUMBER_FIELD(gates),
    NUMBER_FIELD(output),
    NUMBER_FIELD(ratio),
    POINTER_FIELD(ROLE_FLOATS, biases),
    NUMBER_FIELD(overlaps),
};

static op_state state(const void *item, const uint32_t *value_widths)
{
    const compress_op *compress = item;
    size_t heads = divide_up(value_widths[compress->output], COMPRESS_CHANNELS);
    return heads_state(heads, compress_state_floats(compress), compress_record_floats(compress));
}

const op_declaration compress_declaration = {fields, .field_count = COUNT_OF(fields),
                                             .state = state};

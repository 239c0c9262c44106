#include "compute/ops/embed.h"

#include "base/numeric.h"

#define OP_STRUCT embed_op

static const op_field fields[] = {
    POINTER_FIELD(ROLE_TABLE, table), NUMBER_FIELD(output), NUMBER_FIELD(index),
    NUMBER_FIELD(first_row),          NUMBER_FIELD(scale),  NUMBER_FIELD(accumulate),
};

static const char *refuse_row(const void *item, const step_row *row)
{
    const embed_op *embed = item;
    if (embed_table_row(embed, row) < embed->table->rows)
        return NULL;
    return embed->index == EMBED_TOKEN ? "a token is outside the vocabulary"
                                       : "a position is past the model's last";
}

const op_declaration embed_declaration = {fields, .field_count = COUNT_OF(fields),
                                          .refuse_row = refuse_row};

#include "compute/ops/embed.h"

#include "base/numeric.h"

#define OP_STRUCT embed_op

static const op_field fields[] = {
    POINTER_FIELD(ROLE_TABLE, table), NUMBER_FIELD(output),      NUMBER_FIELD(index),
    NUMBER_FIELD(first_row),          NUMBER_FIELD(scale),       NUMBER_FIELD(accumulate),
    NUMBER_FIELD(given_part),         NUMBER_FIELD(given_scale),
};

float embed_find(const embed_op *embed, const step_row *place, size_t width, float *values)
{
    const float *given = embed_given(embed, place, width);
    if (given)
        memcpy(values, given, width * sizeof *values);
    else if (embed->table)
        weight_look_up(embed->table, embed_table_row(embed, place), values);
    else
        memset(values, 0, width * sizeof *values);
    if (!given && embed->table)
        table_add_terms(embed->table, embed_table_row(embed, place), &place->span->adapters,
                        values);
    return given ? embed->given_scale : embed->scale;
}

static const char *refuse_row(const void *item, const step_row *row)
{
    const embed_op *embed = item;
    if (embed_table_row(embed, row) < embed->table->rows)
        return NULL;
    return embed->index == EMBED_TOKEN ? "a token is outside the vocabulary"
                                       : "a position is past the model's last";
}

const op_declaration embed_declaration = {fields, .field_count = COUNT_OF(fields),
                                          .applies_adapters = true, .refuse_row = refuse_row};

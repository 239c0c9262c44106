#include "backend/reference/common/arithmetic.h"

static void run_row(reference *self, const op *current, uint32_t row)
{
    const embed_op *embed = &current->embed;
    float *output = value_row(self, embed->output, row);
    const float *given = embed_given(embed, &self->rows[row]);
    if (given) {
        memcpy(output, given, embed->table->columns * sizeof *output);
        return;
    }
    weight_decode(embed->table, embed_table_row(embed, &self->rows[row]), self->weights);
    for (uint32_t i = 0; i < embed->table->columns; i++) {
        double found = scaled(self->weights[i], embed->scale);
        output[i] = (float)(embed->accumulate ? output[i] + found : found);
    }
}

const reference_op reference_embed = {.run_row = run_row};

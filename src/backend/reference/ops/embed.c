#include "backend/reference/common/arithmetic.h"

static void run_row(reference *self, const op *current, uint32_t row)
{
    const embed_op *embed = &current->embed;
    float *output = value_row(self, embed->output, row);
    size_t width = self->options.tower->value_widths[embed->output];
    bool adds = embed_adds(embed, embed_given(embed, &self->rows[row], width));
    float scale = embed_find(embed, &self->rows[row], width, self->weights);
    for (size_t i = 0; i < width; i++) {
        double found = scaled(self->weights[i], scale);
        output[i] = (float)(adds ? output[i] + found : found);
    }
}

const reference_op reference_embed = {.run_row = run_row};

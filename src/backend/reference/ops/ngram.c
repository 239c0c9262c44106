#include "backend/reference/common/workspace.h"

static void run_row(reference *self, const op *current, uint32_t row)
{
    ngram_look_up(&current->ngram, &self->rows[row], value_row(self, current->ngram.output, row));
}

const reference_op reference_ngram = {.run_row = run_row};

#include <string.h>

#include "backend/reference/common/arithmetic.h"

static void run_row(reference *self, const op *current, uint32_t row)
{
    const project_heads_op *project = &current->project_heads;
    const float *input = value_row(self, project->input, row);
    float *output = value_row(self, project->output, row);
    for (uint32_t head = 0; head < project->heads; head++) {
        matrix_choice own = {project->matrices, NULL, head};
        for (uint32_t i = 0; i < project->matrices->rows; i++)
            *output++ = (float)reference_multiply(self, own, input, i);
        input += project->matrices->columns;
        memcpy(output, input, project->kept * sizeof *input);
        input += project->kept;
        output += project->kept;
    }
}

const reference_op reference_project_heads = {.run_row = run_row};

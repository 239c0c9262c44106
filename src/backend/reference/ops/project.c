#include "backend/reference/common/arithmetic.h"

static void run_row(reference *self, const op *current, uint32_t row)
{
    const project_op *project = &current->project;
    reference_read_input(self, project->norm, project->input, row);
    for (uint32_t p = 0; p < project->part_count; p++) {
        const projection *part = &project->parts[p];
        float *output = value_row(self, part->output, row);
        reference_matrix_terms(self, part->matrix, row, self->terms[0]);
        for (uint32_t i = 0; i < part->matrix->rows; i++) {
            double product = reference_multiply(self, (matrix_choice){part->matrix, part->bias, 0},
                                                self->normed, i);
            product = reference_activate(part->activation, product + self->terms[0][i]);
            output[i] = (float)(part->accumulate ? output[i] + product : product);
        }
    }
}

const reference_op reference_project = {.run_row = run_row};

#include "backend/ggml/common/arithmetic.h"

static void translate(translation *self, const op *current)
{
    const project_op *project = &current->project;
    node *input = normalised(self, project->norm, self->values[project->input]);
    for (uint32_t i = 0; i < project->part_count; i++) {
        const projection *part = &project->parts[i];
        node *output = product(self, part->matrix, part->bias, input);
        value_write(self, part->output, activated(self->context, part->activation, output),
                    part->accumulate);
    }
}

const op_translator project_translator = {.translate = translate};

#include "backend/ggml/common/graph.h"

static void translate(translation *self, const op *current)
{
    const project_heads_op *project = &current->project_heads;
    struct ggml_context *context = self->context;
    size_t columns = project->matrices->columns;
    node *heads = heads_split(self, self->values[project->input], project->heads);
    node *inputs = ggml_permute(context, columns_slice(self, heads, 0, columns), 0, 2, 1, 3);
    node *matrices = weights_batch(self->weights, project->matrices, project->heads);
    node *output = ggml_mul_mat(context, matrices, ggml_cont(context, inputs));
    output = ggml_cont(context, ggml_permute(context, output, 0, 2, 1, 3));
    node *scales = weights_scales(self->weights, project->matrices, project->heads);
    if (scales)
        output = ggml_mul(context, output, scales);
    if (project->kept > 0)
        output =
            ggml_concat(context, output, columns_slice(self, heads, columns, project->kept), 0);
    self->values[project->output] = heads_merge(self, output, (size_t)output->ne[0]);
}

const op_translator project_heads_translator = {.translate = translate};

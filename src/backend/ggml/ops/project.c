#include "backend/ggml/common/arithmetic.h"
#include "backend/ggml/common/low_rank.h"

#define REPACKED_ROWS 8 /* The CPU device has its fast layout only for a multiple of this. */

static bool may_join(const projection *part)
{
    return !part->accumulate && part->matrix->scale == 0 && part->matrix->rows % REPACKED_ROWS == 0;
}

/* How many parts from `first` on take one product. */
static uint32_t joined_count(const project_op *project, uint32_t first)
{
    const projection *parts = project->parts + first;
    uint32_t count = 1;
    while (first + count < project->part_count && may_join(parts) && may_join(&parts[count]) &&
           parts[count].matrix->run_type == parts->matrix->run_type &&
           !parts[count].bias == !parts->bias)
        count++;
    return count;
}

static void write_biases(const void *subject, uint32_t count, float *values)
{
    const projection *parts = subject;
    for (uint32_t i = 0; i < count; values += parts[i++].matrix->rows)
        weight_decode(parts[i].bias, 0, values);
}

/* A GPU rounds the input afresh for each product, and launches two kernels for it. */
static void joined_products(translation *self, const projection *parts, uint32_t count, node *input,
                            node **outputs)
{
    node *all = ggml_mul_mat(self->context, weights_joined(self->weights, parts, count), input);
    if (parts->bias)
        all = ggml_add(
            self->context, all,
            weights_constant(self->weights, write_biases, parts, count, (size_t)all->ne[0], 1));
    for (size_t i = 0, column = 0; i < count; column += parts[i++].matrix->rows)
        outputs[i] = terms_added(self, parts[i].matrix, input,
                                 columns_slice(self, all, column, parts[i].matrix->rows));
}

static void translate(translation *self, const op *current)
{
    const project_op *project = &current->project;
    const projection *parts = project->parts;
    node *input = normalised(self, project->norm, self->values[project->input]);
    node *outputs[PROJECT_MAX_PARTS] = {0};
    for (uint32_t i = 0, count; i < project->part_count; i += count) {
        count = joined_count(project, i);
        if (count > 1)
            joined_products(self, parts + i, count, input, outputs + i);
        else
            outputs[i] = product(self, parts[i].matrix, parts[i].bias, input);
    }
    for (uint32_t i = 0; i < project->part_count; i++)
        value_write(self, parts[i].output,
                    activated(self->context, parts[i].activation, outputs[i]), parts[i].accumulate);
}

const op_translator project_translator = {.translate = translate};

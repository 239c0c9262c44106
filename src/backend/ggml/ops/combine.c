#include "backend/ggml/common/arithmetic.h"

static node *joined(translation *self, join_kind join, node *x, node *operand)
{
    size_t parts = (size_t)operand->ne[0];
    bool by_parts = parts > 1 && operand->ne[0] < x->ne[0];
    if (by_parts) {
        x = heads_split(self, x, parts);
        operand = heads_split(self, operand, parts);
    }
    x = join == JOIN_ADD ? ggml_add(self->context, x, operand)
                         : ggml_mul(self->context, x, operand);
    return by_parts ? heads_merge(self, x, (size_t)x->ne[0]) : x;
}

static void translate(translation *self, const op *current)
{
    const combine_op *combine = &current->combine;
    node *x = normalised(self, combine->norm, self->values[combine->input]);
    x = activated(self->context, combine->activation, x);
    if (combine->join != JOIN_NONE)
        x = joined(self, combine->join, x, self->values[combine->operand]);
    self->values[combine->output] =
        combine->scale != 0 ? ggml_scale(self->context, x, combine->scale) : x;
}

const op_translator combine_translator = {.translate = translate};

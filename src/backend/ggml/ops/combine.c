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

static node *parts_normalised(translation *self, const combine_op *combine)
{
    row_norm bare = {.kind = combine->norm.kind, .epsilon = combine->norm.epsilon};
    node *parts = normalised(self, bare,
                             heads_split(self, self->values[combine->input], combine->norm_parts));
    node *x = heads_merge(self, parts, (size_t)parts->ne[0]);
    node *gain = weights_floats(self->weights, combine->norm.gain);
    return gain ? ggml_mul(self->context, x, gain) : x;
}

static void translate(translation *self, const op *current)
{
    const combine_op *combine = &current->combine;
    node *x = combine->norm_parts ? parts_normalised(self, combine)
                                  : normalised(self, combine->norm, self->values[combine->input]);
    x = activated(self->context, combine->activation, x);
    if (combine->join != JOIN_NONE)
        x = joined(self, combine->join, x, self->values[combine->operand]);
    if (combine->scale != 0)
        x = ggml_scale(self->context, x, combine->scale);
    if (combine->bounds.apply) /* On a copy, since it works in place. */
        x = ggml_clamp(self->context, ggml_cont(self->context, x), combine->bounds.least,
                       combine->bounds.most);
    self->values[combine->output] = x;
}

const op_translator combine_translator = {.translate = translate};

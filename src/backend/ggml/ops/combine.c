#include "backend/ggml/common/arithmetic.h"

static void translate(translation *self, const op *current)
{
    const combine_op *combine = &current->combine;
    node *x = normalised(self, combine->norm, self->values[combine->input]);
    x = activated(self->context, combine->activation, x);
    if (combine->join == JOIN_ADD)
        x = ggml_add(self->context, x, self->values[combine->operand]);
    if (combine->join == JOIN_MULTIPLY)
        x = ggml_mul(self->context, x, self->values[combine->operand]);
    self->values[combine->output] =
        combine->scale != 0 ? ggml_scale(self->context, x, combine->scale) : x;
}

const op_translator combine_translator = {.translate = translate};

#include "backend/ggml/common/arithmetic.h"

static void translate(translation *self, const op *current)
{
    const gated_op *gated = &current->gated;
    node *input = normalised(self, gated->norm, self->values[gated->input]);
    node *gate = product(self, gated->gate, gated->gate_bias, input);
    node *up = product(self, gated->up, gated->up_bias, input);
    self->values[gated->output] = gate_applied(self->context, gated->activation, gate, up);
}

const op_translator gated_translator = {.translate = translate};

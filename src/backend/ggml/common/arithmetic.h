/* The arithmetic that several ops have. */
#pragma once

#include "backend/ggml/common/graph.h"

/* Over the first dimension. */
node *normalised(translation *self, row_norm norm, node *input);
node *activated(struct ggml_context *context, activation function, node *x);
/* function(gate) . up */
node *gate_applied(struct ggml_context *context, activation function, node *gate, node *up);
/* matrix * input + bias, with the adapters' terms. The bias may be NULL. */
node *product(translation *self, const weight *matrix, const weight *bias, node *input);

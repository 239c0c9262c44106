/* The first half of a gated feed-forward block. */
#pragma once

#include "compute/parts/declaration.h"

/* output = activation(gate * norm(input) + gate_bias) . (up * norm(input) + up_bias), where
 * the output is not the input. */
typedef struct {
    value_id input;
    row_norm norm;
    const weight *gate;
    const weight *up;
    const weight *gate_bias; /* Either may be NULL. */
    const weight *up_bias;
    value_id output;
    activation activation;
} gated_op;

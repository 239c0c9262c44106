/* Putting a row into the basis that some matrices were quantised in. */
#pragma once

#include "compute/parts/declaration.h"

/* output = the basis applied to norm(input), where the output is not the input. */
typedef struct {
    value_id input;
    row_norm norm;
    input_basis basis;
    value_id output;
} basis_op;

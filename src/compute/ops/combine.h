/* Work on each element of a row, with no matrix. */
#pragma once

#include "compute/parts/declaration.h"

typedef enum {
    JOIN_NONE,
    JOIN_ADD,
    JOIN_MULTIPLY,
} join_kind;

/* output = join(activation(norm(input)), operand) * scale, element by element. Any of the three
 * values may be the same one. */
typedef struct {
    value_id input;
    row_norm norm;
    activation activation;
    join_kind join;
    value_id operand; /* As wide as the others, or one number for the whole row. */
    float scale;      /* 0 for none. */
    value_id output;
} combine_op;

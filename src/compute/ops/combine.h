/* Work on each element of a row, with no matrix. */
#pragma once

#include "compute/parts/declaration.h"

typedef enum {
    JOIN_NONE,
    JOIN_ADD,
    JOIN_MULTIPLY,
} join_kind;

typedef struct {
    bool apply;
    float least;
    float most;
} value_bounds;

/* output = join(activation(norm(input)), operand) * scale, element by element. Any of the three
 * values may be the same one. */
typedef struct {
    value_id input;
    row_norm norm;
    activation activation;
    join_kind join;
    value_id operand; /* A number for each element, or for each of some equal parts of the row. */
    float scale;      /* 0 for none. */
    value_id output;
    /* If not 0, the input is this many equal parts, each normed by itself. The gain is as wide as
     * all of them, and there is no bias. */
    uint32_t norm_parts;
    value_bounds bounds; /* Applied last. */
} combine_op;

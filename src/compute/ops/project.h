/* Products of one input with several matrices. */
#pragma once

#include "compute/parts/declaration.h"

typedef struct {
    const weight *matrix;
    const weight *bias; /* May be NULL. */
    value_id output;
    bool accumulate; /* Add to the output: a residual connection. */
    activation activation;
} projection;

#define PROJECT_MAX_PARTS 4

/* For each part: output = activation(matrix * norm(input) + bias). No output is the input. */
typedef struct {
    value_id input;
    row_norm norm;
    uint32_t part_count;
    projection parts[PROJECT_MAX_PARTS]; /* Those beyond the count have no weights. */
} project_op;

/* Products in which each head of a row has a matrix of its own. */
#pragma once

#include "compute/parts/declaration.h"

/* Each head of the input is as many elements as a matrix has columns, and then `kept` more. Its
 * head of the output is its matrix times the former, and then the latter as they are. The output is
 * not the input, and no later op reads the input. */
typedef struct {
    value_id input;
    const weight *matrices; /* One for each head, all of one shape and type. */
    uint32_t heads;
    uint32_t kept;
    value_id output;
} project_heads_op;

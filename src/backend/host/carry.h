/* OP_CARRY, which only copies, and so is the same for every backend on the CPU. */
#pragma once

#include "backend/host/recurrence.h"

/* The op's two values from a span's first row on, with rows `stride` floats apart. */
typedef struct {
    const float *input;
    float *output;
    size_t stride;
    size_t width;
} carry_rows;

/* `spare` has room for a row. */
void carry_span(const carry_op *carry, const step_span *span, recurrent_part part, carry_rows rows,
                float *spare);

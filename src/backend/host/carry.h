/* OP_CARRY, which only copies, and so is the same for every backend on the CPU. */
#pragma once

#include "backend/host/page_store.h"

/* The op's two values, with a row for each of the step's, this many floats apart. */
typedef struct {
    const float *input;
    float *output;
    size_t stride;
    size_t width;
} carry_rows;

void carry_run(const page_store *store, const step *work, uint32_t layer_number,
               const carry_op *carry, carry_rows rows);

/* Adapters' terms. Each adapter that a batch has meets all its rows, with a scale of 0 for those
 * that run without it. So a graph depends on which adapters there are, but not on who has them. */
#pragma once

#include "backend/ggml/common/graph.h"

/* The most tensors, and constants, that one adapter adds to one op. */
enum {
    TERM_TENSORS = 5 * PROJECT_MAX_PARTS,
    TERM_CONSTANTS = 2 * PROJECT_MAX_PARTS,
};

/* `output` is matrix * input, and has a row for each of the values' rows. */
node *terms_added(translation *self, const weight *matrix, node *input, node *output);

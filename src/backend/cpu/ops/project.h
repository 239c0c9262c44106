/* The ops that multiply by matrices, OP_PROJECT and OP_GATED, shared out among the threads. */
#pragma once

#include "backend/cpu/common/workspace.h"

/* Both need the weights to be loaded. */
scratch_size products_scratch(const workspace *space, const op *product, uint32_t rows);
void products_run(const workspace *space, const op *product);

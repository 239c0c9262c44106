/* OP_EXPERTS, shared out among the threads. */
#pragma once

#include "backend/cpu/common/workspace.h"

/* Both need the weights to be loaded. */
scratch_size experts_scratch(const workspace *space, const op *current, uint32_t rows);
void experts_run(const workspace *space, const op *current);

/* The ops that see all of a span at once, OP_ATTEND_WHOLE and OP_POOL. They hold no state. */
#pragma once

#include "backend/cpu/common/workspace.h"

scratch_size attend_whole_scratch(const workspace *space, const op *current, uint32_t rows);
void attend_whole_run(const workspace *space, const op *current);

scratch_size pool_scratch(const workspace *space, const op *current, uint32_t rows);
void pool_run(const workspace *space, const op *current);

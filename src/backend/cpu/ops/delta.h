/* OP_DELTA, shared out among the threads. */
#pragma once

#include "backend/cpu/common/workspace.h"
#include "backend/host/page_store.h"

scratch_size delta_scratch(const delta_op *delta);
/* No row of the step may have been dropped yet. */
void delta_run(const workspace *space, const delta_op *delta, const step *work,
               const page_store *store, uint32_t layer_number);

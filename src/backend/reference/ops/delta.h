/* OP_DELTA as it is defined, one position at a time. */
#pragma once

#include "backend/reference/common/workspace.h"

/* The floats that it needs in the backend's `delta_scratch`. */
size_t reference_delta_floats(const delta_op *delta);
void reference_delta(reference *self, const delta_op *delta, const step *work,
                     uint32_t layer_number);

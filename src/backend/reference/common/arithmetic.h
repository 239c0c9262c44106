/* The ops that hold no state, as they are defined, one row at a time. */
#pragma once

#include "backend/reference/common/workspace.h"

/* `output` may be `input`. */
void reference_normalise(reference *self, row_norm norm, const float *input, float *output,
                         uint32_t width);
double reference_activate(activation function, double x);
void reference_run_rowwise(reference *self, const op *current, uint32_t row);

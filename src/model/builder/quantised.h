/* For builder.c: what quantised matrices have beside their blocks. */
#pragma once

#include "model/builder/builder.h"

/* Makes a weight, in the type of its blocks, of a matrix that stored_matrix_find has found. */
weight *quantised_use_stored(builder *b, const stored_matrix *found, uint32_t rows,
                             uint32_t columns);
/* Gives the views of a matrix, one for each of a stack, the scale that a tensor beside it holds. In
 * GGUF, a family that applies that tensor itself reads it first. */
void quantised_apply_scales(builder *b, weight *members, uint32_t count);
/* Whether the tensor only serves to quantise activations, keys or values. */
bool quantised_is_unneeded(const builder *b, const char *name);

/* Matrices that were quantised in another basis than their family's: rotated, as Bonsai's are, or
 * with their columns in another order, as GPTQ's are with act-order. Families know nothing of it.
 */
#pragma once

#include "model/builder/builder.h"

/* Once the tower is built: gives each such weight its basis, and puts an op that changes to it in
 * front of each product. Fails the source if a rotated matrix is used where that cannot be done. */
void bases_apply(builder *b);

/* ---- For bases.c ---- */

/* Gives the weights in `b->weights` that the model lists as rotated their basis. */
void rotations_read(builder *b);
/* A row of floats, which the caller fills. */
const weight *basis_vector(builder *b, const char *name, uint32_t count, float **values);

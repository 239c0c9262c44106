/* A rotation that spreads each element of a vector over the others. */
#pragma once

#include <stddef.h>

/* It works in blocks of this many: the largest power of two that divides the size. */
static inline size_t hadamard_block(size_t size)
{
    return size & -size;
}

/* Multiplies each block by Sylvester's Hadamard matrix, scaled to keep lengths. Doing it again
 * undoes it. */
void hadamard_rotate(float *vector, size_t size);

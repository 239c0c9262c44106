/* A rotation that spreads each element of a vector over the others. */
#pragma once

#include <stddef.h>

/* It works in blocks of this many: the largest power of two that divides the size. */
static inline size_t hadamard_block(size_t size)
{
    return size & -size;
}

/* An element of Sylvester's matrix. */
static inline int hadamard_sign(unsigned row, unsigned column)
{
    return __builtin_parity(row & column) ? -1 : 1;
}

/* Multiplies each block by Sylvester's Hadamard matrix, scaled to keep lengths. Doing it again
 * undoes it. */
void hadamard_rotate(float *vector, size_t size);

/* Rotates the elements before `cut` and the others apart, so that either can be rotated back alone.
 */
static inline void hadamard_rotate_parts(float *vector, size_t cut, size_t size)
{
    if (cut > 0)
        hadamard_rotate(vector, cut);
    if (cut < size)
        hadamard_rotate(vector + cut, size - cut);
}

/* Putting codes that have been chosen already into the blocks of another type. */
#pragma once

#include "format/types.h"

/* Writes a block whose values are scale * code - minimum, with a scale that F16 holds. Q4_1 and
 * Q5_1 round the minimum to F16. In Q2_0, Q4_0 and Q8_0 it must be the one that they have built in.
 * The only other types allowed are INTEGER_TYPES. */
void block_write(tensor_type type, float scale, float minimum, const uint8_t *codes,
                 uint8_t *block);

/* What a backend that lacks this type should try next, or the type itself if there is nothing.
 * Q8_0 rounds the values, Q4_1 and Q5_1 round their minimums, and the others lose nothing. */
tensor_type type_stand_in(tensor_type type);
/* Turns up to BLOCK_MAX_VALUES into the same type, into one that has an encoder, or into one that
 * type_stand_in leads to. */
void type_convert(tensor_type from, const uint8_t *bytes, tensor_type to, uint8_t *converted,
                  size_t count);

/* What the layouts of storage.h share. */
#pragma once

#include "format/storage.h"

extern const storage_layout fp4_layout; /* MXFP4 or NVFP4, as the size of its groups says. */
extern const storage_layout fp8_layout;
extern const storage_layout integer_layout;
extern const storage_layout mlx_layout; /* One of those three, as the type of its scales says. */

static inline bool packing_is_transposed(integer_packing packing)
{
    return packing == PACKED_GPTQ || packing == PACKED_GPTQ_1 || packing == PACKED_AWQ;
}

/* Each of these errors names the part, and is false. */
bool stored_part_missing(const stored_matrix *matrix, stored_part part, baton_error *error);
bool stored_part_misfits(const stored_matrix *matrix, stored_part part, baton_error *error);
bool stored_part_mistyped(const stored_matrix *matrix, stored_part part, baton_error *error);

/* Whether the part has that many rows of that many elements. */
bool stored_part_check(const stored_matrix *matrix, stored_part part, size_t rows, size_t columns,
                       baton_error *error);
/* Works the tiles out from the shape of the scales. */
bool stored_tiles_measure(stored_matrix *matrix, baton_error *error);
/* Where the scale of this row and column of tiles lies among the others. */
size_t stored_tile_index(const stored_matrix *matrix, size_t row, size_t tile);
/* A float as it is, and a bare byte as a power of two. */
float stored_number(const tensor *part, size_t index);

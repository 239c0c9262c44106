/* The two products of an adapter's term. Each token may have another adapter, so these take one
 * token, and read factors that are laid out for that:
 *
 *     down   [ranks / RANK_STEP][columns / SUM_LANES][RANK_STEP][SUM_LANES]
 *     up     [panel][rank][row of the panel]
 *
 * Both are padded with zeros. */
#pragma once

#include "backend/cpu/kernels/float_product.h"

_Static_assert(DOWN_COLUMN_STEP == SUM_LANES, "the packing follows the sums");

INLINE void reduce_columns(tensor_type type, const uint8_t *down, const float *input,
                           vfloat sums[RANK_STEP][SUM_VECTORS])
{
    size_t size = element_bytes(type);
    UNROLLED
    for (size_t at = 0; at < size * RANK_STEP * SUM_LANES; at += LINE_BYTES)
        __builtin_prefetch(down + at + PREFETCH_BYTES, 0, 2);
    UNROLLED
    for (size_t vector = 0; vector < SUM_VECTORS; vector++) {
        vfloat values = vfloat_load(input + vector * LANES);
        UNROLLED
        for (size_t rank = 0; rank < RANK_STEP; rank++) {
            const uint8_t *from = down + (rank * SUM_LANES + vector * LANES) * size;
            sums[rank][vector] =
                vfloat_fma(values, load_elements(type, from, false), sums[rank][vector]);
        }
    }
}

INLINE void reduce_ranks(tensor_type type, const uint8_t *down, const float *input, size_t columns,
                         float scale, float *reduced)
{
    size_t column_bytes = RANK_STEP * element_bytes(type);
    vfloat sums[RANK_STEP][SUM_VECTORS] = {0};
    size_t at = 0;
    for (; at + SUM_LANES <= columns; at += SUM_LANES)
        reduce_columns(type, down + at * column_bytes, input + at, sums);
    if (at < columns) {
        float last[SUM_LANES] = {0};
        memcpy(last, input + at, (columns - at) * sizeof *last);
        reduce_columns(type, down + at * column_bytes, last, sums);
    }
    UNROLLED
    for (size_t rank = 0; rank < RANK_STEP; rank++)
        reduced[rank] = lanes_sum(sums[rank]) * scale;
}

/* Each rank of a step has a sum of its own, so that no multiply-add waits for the one before. */
INLINE void expand_ranks(tensor_type type, const uint8_t *up, const float *reduced, size_t ranks,
                         float *sums)
{
    size_t side_bytes = LANES * element_bytes(type);
    vfloat parts[RANK_STEP][SIDES] = {0};
    for (size_t first = 0; first < ranks; first += RANK_STEP) {
        UNROLLED
        for (size_t rank = 0; rank < RANK_STEP; rank++) {
            vfloat factor = vfloat_splat(reduced[first + rank]);
            UNROLLED
            for (size_t side = 0; side < SIDES; side++) {
                const uint8_t *from = up + ((first + rank) * SIDES + side) * side_bytes;
                parts[rank][side] =
                    vfloat_fma(factor, load_elements(type, from, false), parts[rank][side]);
            }
        }
    }
    UNROLLED
    for (size_t side = 0; side < SIDES; side++) {
        vfloat term = (parts[0][side] + parts[1][side]) + (parts[2][side] + parts[3][side]);
        vfloat_store(sums + side * LANES, vfloat_load(sums + side * LANES) + term);
    }
}

#define WITH_FLOAT_TYPE(type, kernel, ...)  \
    do {                                    \
        if ((type) == TYPE_BF16)            \
            kernel(TYPE_BF16, __VA_ARGS__); \
        else if ((type) == TYPE_F16)        \
            kernel(TYPE_F16, __VA_ARGS__);  \
        else                                \
            kernel(TYPE_F32, __VA_ARGS__);  \
    } while (0)

static void low_rank_reduce(tensor_type type, const uint8_t *down, const float *input,
                            uint32_t columns, float scale, float *reduced)
{
    WITH_FLOAT_TYPE(type, reduce_ranks, down, input, columns, scale, reduced);
}

static void low_rank_expand(tensor_type type, const uint8_t *up, const float *reduced,
                            uint32_t ranks, float *sums)
{
    WITH_FLOAT_TYPE(type, expand_ranks, up, reduced, ranks, sums);
}

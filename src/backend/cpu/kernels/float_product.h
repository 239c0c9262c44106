/* Products of float panels and F32 activations. Attention uses the same tile. */
#pragma once

#include "backend/cpu/kernels/vector.h"

/* With two sides, six rows keep twelve sums in sixteen registers. */
#define FLOAT_TILE_ROWS 6
#define PREFETCH_BYTES 2048

/* TYPE_Q8_0 stands for bare signed bytes here. */
INLINE size_t element_bytes(tensor_type type)
{
    return type == TYPE_F32 ? 4 : type == TYPE_Q8_0 ? 1 : 2;
}

INLINE vfloat load_elements(tensor_type type, const uint8_t *from)
{
    switch (type) {
    case TYPE_F16:
        return vfloat_load_f16(from);
    case TYPE_BF16:
        return vfloat_load_bf16(from);
    case TYPE_Q8_0:
        return vfloat_load_i8(from);
    default:
        return (vfloat)vint_load(from);
    }
}

/* sums[row] += inputs[row][i] * panel[i], for each i below `depth` in turn. Memory from `ahead`
 * is prefetched at the rate at which the panel is read. */
INLINE void float_tile(tensor_type type, int rows, const float *inputs, size_t input_stride,
                       const uint8_t *panel, size_t depth, const uint8_t *ahead,
                       vfloat sums[][SIDES])
{
    size_t side_bytes = LANES * element_bytes(type);
    UNROLLED_TWICE
    for (size_t i = 0; i < depth; i++) {
        vfloat left = load_elements(type, panel + i * SIDES * side_bytes);
        vfloat right = load_elements(type, panel + (i * SIDES + 1) * side_bytes);
        UNROLLED
        for (size_t line = 0; line < SIDES * side_bytes; line += LINE_BYTES)
            __builtin_prefetch(ahead + i * SIDES * side_bytes + line, 0, 2);
        UNROLLED
        for (int row = 0; row < rows; row++) {
            vfloat input = vfloat_splat(inputs[(size_t)row * input_stride + i]);
            sums[row][0] = vfloat_fma(input, left, sums[row][0]);
            sums[row][1] = vfloat_fma(input, right, sums[row][1]);
        }
    }
}

/* Calls `tile` with its row count as a constant. */
#define WITH_FLOAT_TILE_ROWS(rows, tile, ...) \
    do {                                      \
        if ((rows) >= 6)                      \
            tile(6, __VA_ARGS__);             \
        else if ((rows) == 5)                 \
            tile(5, __VA_ARGS__);             \
        else if ((rows) == 4)                 \
            tile(4, __VA_ARGS__);             \
        else if ((rows) == 3)                 \
            tile(3, __VA_ARGS__);             \
        else if ((rows) == 2)                 \
            tile(2, __VA_ARGS__);             \
        else                                  \
            tile(1, __VA_ARGS__);             \
    } while (0)

/* A chunk is summed from zero and then added, which keeps the rounding error of long rows low. */
INLINE void add_float_chunk(int tokens, tensor_type type, const uint8_t *panel, size_t depth,
                            const float *inputs, float *sums)
{
    vfloat chunk[FLOAT_TILE_ROWS][SIDES] = {0};
    float_tile(type, tokens, inputs, CHUNK_VALUES, panel, depth, panel + PREFETCH_BYTES, chunk);
    UNROLLED
    for (int i = 0; i < tokens * SIDES; i++)
        vfloat_store(sums + i * LANES, vfloat_load(sums + i * LANES) + chunk[i / SIDES][i % SIDES]);
}

INLINE void multiply_floats(tensor_type type, const uint8_t *panel, uint32_t columns,
                            const float *chunks, uint32_t tokens, float *sums)
{
    memset(sums, 0, tokens * sizeof(float[PANEL_ROWS]));
    for (size_t column = 0; column < columns; column += CHUNK_VALUES) {
        size_t depth = MIN(columns - column, CHUNK_VALUES);
        for (size_t token = 0; token < tokens; token += FLOAT_TILE_ROWS)
            WITH_FLOAT_TILE_ROWS(tokens - token, add_float_chunk, type, panel, depth,
                                 chunks + token * CHUNK_VALUES, sums + token * PANEL_ROWS);
        panel += depth * PANEL_ROWS * element_bytes(type);
        chunks += (size_t)tokens * CHUNK_VALUES;
    }
}

static size_t float_chunk_bytes(void)
{
    return CHUNK_VALUES * sizeof(float);
}

static void prepare_floats(const float *values, uint32_t count, void *chunk)
{
    memcpy(chunk, values, count * sizeof *values);
}

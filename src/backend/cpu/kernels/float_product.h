/* Products of float panels and F32 activations. Attention uses the same tile. */
#pragma once

#include "backend/cpu/kernels/vector.h"

/* With two sides, six rows keep twelve sums in sixteen registers. */
#define FLOAT_TILE_ROWS 6
#define PREFETCH_BYTES 2048

/* Here TYPE_Q8_0 stands for bare signed bytes, and TYPE_Q4_0 for a signed half of each. */
INLINE bool has_scales(tensor_type type)
{
    return type == TYPE_Q8_0 || type == TYPE_Q4_0;
}

INLINE size_t element_bytes(tensor_type type)
{
    return type == TYPE_F32 ? 4 : has_scales(type) || type == TYPE_F8_E4M3 ? 1 : 2;
}

/* With its fields in a float's places, an E4M3 is 2^120 too small. Its NaN reads as 480. */
INLINE vfloat e4m3_widen(vint placed)
{
    return (vfloat)((vbits)placed & 0x87F00000) * 0x1p120f;
}

INLINE vfloat load_elements(tensor_type type, const uint8_t *from, bool high_half)
{
    switch (type) {
    case TYPE_F16:
        return vfloat_load_f16(from);
    case TYPE_BF16:
        return vfloat_load_bf16(from);
    case TYPE_F8_E4M3:
        return e4m3_widen(vint_shift(vint_load_i8(from), -20));
    case TYPE_Q8_0:
        return vfloat_of(vint_load_i8(from));
    case TYPE_Q4_0:
        return vfloat_of((vint)((vbits)vint_load_i8(from) << (high_half ? 24 : 28)) >> 28);
    default:
        return (vfloat)vint_load(from);
    }
}

/* A multiply-add takes four cycles, so a tile needs eight sums. With few rows it is wider. */
#define FLOAT_TILE_VECTORS 4

INLINE int tile_vectors(int rows)
{
    return rows <= 2 ? FLOAT_TILE_VECTORS : SIDES;
}

typedef vfloat tile_floats[FLOAT_TILE_ROWS][FLOAT_TILE_VECTORS];

/* The vectors that a tile multiplies, at the first of their steps. */
typedef struct {
    int count;
    const uint8_t *starts[FLOAT_TILE_VECTORS];
    size_t step_bytes;
    ptrdiff_t ahead; /* From each to what is prefetched as it is read. */
    bool high_halves[FLOAT_TILE_VECTORS];
} float_columns;

/* totals[row][vector] += inputs[row][i] * columns[vector][i], for each i below `depth` in turn. */
INLINE void float_tile(tensor_type type, int rows, const float *inputs, size_t input_stride,
                       float_columns columns, size_t depth, tile_floats totals)
{
#ifdef __SANITIZE_THREAD__
    /* It does not watch an array whose address stays here, which saves a fifth of its time. */
    tile_floats sums;
    for (int i = 0; i < rows * columns.count; i++)
        sums[i % rows][i / rows] = totals[i % rows][i / rows];
#else
    vfloat(*sums)[FLOAT_TILE_VECTORS] = totals;
#endif
    UNROLLED_TWICE
    for (size_t i = 0; i < depth; i++) {
        vfloat loaded[FLOAT_TILE_VECTORS];
        UNROLLED
        for (int vector = 0; vector < columns.count; vector++) {
            const uint8_t *from = columns.starts[vector] + i * columns.step_bytes;
            loaded[vector] = load_elements(type, from, columns.high_halves[vector]);
            if (vector * LANES * element_bytes(type) % MIN(columns.step_bytes, LINE_BYTES) == 0)
                __builtin_prefetch(from + columns.ahead, 0, 2);
        }
        UNROLLED
        for (int row = 0; row < rows; row++) {
            vfloat input = vfloat_splat(inputs[(size_t)row * input_stride + i]);
            UNROLLED
            for (int vector = 0; vector < columns.count; vector++)
                sums[row][vector] = vfloat_fma(input, loaded[vector], sums[row][vector]);
        }
    }
#ifdef __SANITIZE_THREAD__
    for (int i = 0; i < rows * columns.count; i++)
        totals[i % rows][i / rows] = sums[i % rows][i / rows];
#endif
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

/* A chunk is summed from zero and then added, which keeps the rounding error of long rows low. The
 * second of two panels is `stride` after the first, and its sums `sum_stride` floats. */
INLINE void add_float_chunk(int tokens, int panels, tensor_type type, const uint8_t *panel,
                            size_t stride, size_t depth, const float *inputs, float *sums,
                            size_t sum_stride, ptrdiff_t ahead)
{
    size_t side_bytes = LANES * element_bytes(type);
    float_columns columns = {
        panels * SIDES,
        {panel, panel + side_bytes, panel + stride, panel + stride + side_bytes},
        SIDES * side_bytes,
        .ahead = ahead};
    tile_floats chunk = {0};
    float_tile(type, tokens, inputs, CHUNK_VALUES, columns, depth, chunk);
    UNROLLED
    for (int i = 0; i < tokens * columns.count; i++) {
        int token = i / columns.count;
        int vector = i % columns.count;
        float *sum =
            sums + vector / SIDES * sum_stride + token * PANEL_ROWS + vector % SIDES * LANES;
        vfloat_store(sum, vfloat_load(sum) + chunk[token][vector]);
    }
}

/* The first tile fetches later weights. The others find theirs in the cache, so each fetches the
 * inputs of the next instead, which the hardware does not follow. */
INLINE void add_float_band(tensor_type type, const uint8_t *panel, size_t depth,
                           const float *inputs, size_t tokens, float *sums)
{
    size_t chunk_bytes = (size_t)CHUNK_VALUES * PANEL_ROWS * element_bytes(type);
    ptrdiff_t ahead = tokens > FLOAT_TILE_ROWS ? (ptrdiff_t)chunk_bytes : PREFETCH_BYTES;
    for (size_t token = 0; token < tokens; token += FLOAT_TILE_ROWS) {
        WITH_FLOAT_TILE_ROWS(tokens - token, add_float_chunk, 1, type, panel, 0, depth,
                             inputs + token * CHUNK_VALUES, sums + token * PANEL_ROWS, 0, ahead);
        ahead = (intptr_t)(inputs + (token + 2 * FLOAT_TILE_ROWS) * CHUNK_VALUES) - (intptr_t)panel;
    }
}

INLINE void multiply_floats(tensor_type type, const panel_group *panels, uint32_t columns,
                            const float *chunks, uint32_t tokens, float *sums)
{
    size_t sum_stride = (size_t)tokens * PANEL_ROWS;
    memset(sums, 0, panels->count * sum_stride * sizeof *sums);
    for (size_t i = 0, together; i < panels->count; i += together, sums += together * sum_stride) {
        together = tokens <= 2 && i + 1 < panels->count ? 2 : 1;
        for (size_t column = 0; column < columns; column += CHUNK_VALUES) {
            size_t depth = MIN(columns - column, CHUNK_VALUES);
            const uint8_t *panel =
                panels->first + i * panels->stride + column * PANEL_ROWS * element_bytes(type);
            const float *inputs = chunks + column * tokens;
            if (together == 2 && tokens == 1)
                add_float_chunk(1, 2, type, panel, panels->stride, depth, inputs, sums, sum_stride,
                                PREFETCH_BYTES);
            else if (together == 2)
                add_float_chunk(2, 2, type, panel, panels->stride, depth, inputs, sums, sum_stride,
                                PREFETCH_BYTES);
            else
                add_float_band(type, panel, depth, inputs, tokens, sums);
        }
    }
}

static size_t float_chunk_bytes(void)
{
    return CHUNK_VALUES * sizeof(float);
}

static void prepare_floats(const float *values, uint32_t count, void *chunk)
{
    prefetch_to_write((const float *)chunk + CHUNK_VALUES,
                      count * sizeof *values); /* The next token's. */
    memcpy(chunk, values, count * sizeof *values);
}

/* Specialises the kernels for each weight type. KERNEL_TABLE initialises a cpu_kernels. */
#pragma once

#include "backend/cpu/kernels/attend.h"
#include "backend/cpu/kernels/block_product.h"
#include "backend/cpu/kernels/delta.h"
#include "backend/cpu/kernels/elementwise.h"
#include "backend/cpu/kernels/low_rank.h"
#include "backend/cpu/kernels/pack.h"
#include "backend/cpu/kernels/scan.h"

#define DEFINE_FLOAT_KERNELS(name, ...)                                                          \
    static void multiply_##name(const panel_group *panels, uint32_t columns, const void *chunks, \
                                uint32_t tokens, float *sums)                                    \
    {                                                                                            \
        multiply_floats(TYPE_##name, panels, columns, chunks, tokens, sums);                     \
    }

/* Types whose blocks differ only in size share one compiled kernel, which is told the size. */
INLINE block_coding coding_sized(tensor_type type, int values)
{
    block_coding coding = block_coding_of(type);
    coding.values = coding.size_varies ? values : coding.values;
    return coding;
}

#define DEFINE_CODING_KERNELS(name, ...)                                                         \
    static size_t chunk_bytes_##name(void)                                                       \
    {                                                                                            \
        return chunk_bytes(block_coding_of(TYPE_##name));                                        \
    }                                                                                            \
    static __attribute__((noinline)) void prepare_sized_##name(                                  \
        const float *values, uint32_t count, void *chunk, int size)                              \
    {                                                                                            \
        prepare_blocks(coding_sized(TYPE_##name, size), values, count, chunk);                   \
    }                                                                                            \
    static __attribute__((noinline)) void multiply_sized_##name(                                 \
        const panel_group *panels, uint32_t columns, const void *chunks, uint32_t tokens,        \
        float *sums, int size)                                                                   \
    {                                                                                            \
        multiply_blocks(coding_sized(TYPE_##name, size), panels, columns, chunks, tokens, sums); \
    }

/* Hidden, or the compiler would make a copy of the kernel for each. */
INLINE int hidden_size(tensor_type type)
{
    int size = block_coding_of(type).values;
    OPAQUE(size);
    return size;
}

#define DEFINE_SHARED_KERNELS(name, id, block_values, bytes, splitter, coded_as)                 \
    static void prepare_##name(const float *values, uint32_t count, void *chunk)                 \
    {                                                                                            \
        prepare_sized_##coded_as(values, count, chunk, hidden_size(TYPE_##name));                \
    }                                                                                            \
    static void multiply_##name(const panel_group *panels, uint32_t columns, const void *chunks, \
                                uint32_t tokens, float *sums)                                    \
    {                                                                                            \
        multiply_sized_##coded_as(panels, columns, chunks, tokens, sums,                         \
                                  hidden_size(TYPE_##name));                                     \
    }

#define DEFINE_BLOCK_KERNELS(name, id, values, bytes, splitter, ...) \
    DEFINE_CODING_KERNELS(name, id) DEFINE_SHARED_KERNELS(name, id, values, bytes, splitter, name)

TENSOR_TYPES(DEFINE_FLOAT_KERNELS, DEFINE_BLOCK_KERNELS, DEFINE_SHARED_KERNELS, NO_ROW, NO_ROW)

#define FLOAT_ROW(name, id, ...) [id] = {float_chunk_bytes, prepare_floats, multiply_##name},
#define BLOCK_ROW(name, id, ...) [id] = {chunk_bytes_##name, prepare_##name, multiply_##name},
#define SHARED_ROW(name, id, values, bytes, splitter, coded_as) \
    [id] = {chunk_bytes_##coded_as, prepare_##name, multiply_##name},

#define KERNEL_TABLE                                                                             \
    {                                                                                            \
        .panel_rows = PANEL_ROWS,                                                                \
        .products = {TENSOR_TYPES(FLOAT_ROW, BLOCK_ROW, SHARED_ROW, NO_ROW, NO_ROW)},            \
        .pack_blocks = pack_blocks, .pack_quads = pack_quads, .normalise = normalise,            \
        .activate = activate, .gate = gate_values, .dot = dot_floats, .reduce = low_rank_reduce, \
        .expand = low_rank_expand, .attend = attend_segment, .merge = merge_partials,            \
        .delta = delta_scan, .scan = scan_head,                                                  \
    }

/* Specialises the kernels for each weight type. KERNEL_TABLE initialises a cpu_kernels. */
#pragma once

#include "backend/cpu/kernels/attend.h"
#include "backend/cpu/kernels/block_product.h"
#include "backend/cpu/kernels/delta.h"
#include "backend/cpu/kernels/elementwise.h"
#include "backend/cpu/kernels/low_rank.h"
#include "backend/cpu/kernels/scan.h"

#define DEFINE_FLOAT_KERNELS(name, ...)                                                          \
    static void multiply_##name(const panel_group *panels, uint32_t columns, const void *chunks, \
                                uint32_t tokens, float *sums)                                    \
    {                                                                                            \
        multiply_floats(TYPE_##name, panels, columns, chunks, tokens, sums);                     \
    }

#define DEFINE_BLOCK_KERNELS(name, ...)                                                          \
    static size_t chunk_bytes_##name(void)                                                       \
    {                                                                                            \
        return chunk_bytes(block_coding_of(TYPE_##name));                                        \
    }                                                                                            \
    static void prepare_##name(const float *values, uint32_t count, void *chunk)                 \
    {                                                                                            \
        prepare_blocks(block_coding_of(TYPE_##name), values, count, chunk);                      \
    }                                                                                            \
    static void multiply_##name(const panel_group *panels, uint32_t columns, const void *chunks, \
                                uint32_t tokens, float *sums)                                    \
    {                                                                                            \
        multiply_blocks(block_coding_of(TYPE_##name), panels, columns, chunks, tokens, sums);    \
    }

TENSOR_TYPES(DEFINE_FLOAT_KERNELS, DEFINE_BLOCK_KERNELS, NO_ROW, NO_ROW, NO_ROW)

#define KERNELS_OF(name) {chunk_bytes_##name, prepare_##name, multiply_##name},
#define FLOAT_ROW(name, id, ...) [id] = {float_chunk_bytes, prepare_floats, multiply_##name},
#define BLOCK_ROW(name, id, ...) [id] = KERNELS_OF(name)
#define SHARED_ROW(name, id, values, bytes, splitter, coded_as) [id] = KERNELS_OF(coded_as)

#define KERNEL_TABLE                                                                          \
    {                                                                                         \
        .panel_rows = PANEL_ROWS,                                                             \
        .products = {TENSOR_TYPES(FLOAT_ROW, BLOCK_ROW, SHARED_ROW, NO_ROW, NO_ROW)},         \
        .normalise = normalise, .activate = activate, .gate = gate_values, .dot = dot_floats, \
        .reduce = low_rank_reduce, .expand = low_rank_expand, .attend = attend_segment,       \
        .merge = merge_partials, .delta = delta_scan, .scan = scan_head,                      \
    }

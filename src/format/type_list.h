/* Every element type that baton knows, a row each. The enum, the names, the decoders' declarations,
 * the CPU backend's kernels and the tests' coverage all follow from this list. Its reader passes a
 * macro for each kind of row:
 *
 *     FLOAT    name, id, bytes, decoder
 *     BLOCK    name, id, values, bytes, splitter, encoder, then the fields of its block_coding
 *     SHARED   name, id, values, bytes, splitter, the BLOCK whose coding and kernels it has
 *     RAW      name, id, bytes: read from safetensors, but only as a part of a weight_storage
 *     REFUSED  name, id
 *
 * The id is GGUF's and ggml's. Saved KV is filed under it, so it never changes. The name of a FLOAT
 * or RAW type is also its dtype in safetensors. format/blocks.h explains splitters and codings. */
#pragma once

#include <stdint.h>

/* Types that GGUF does not have are numbered from here. */
#define BEYOND_GGUF 256

/* Stands for the kinds of row that a reader has no use for. */
#define NO_ROW(...)

/* The groups of integers that GPTQ, AWQ and MLX keep, such as INT4_128. No file holds these blocks:
 * a weight_storage assembles them from an F16 scale, an F32 minimum and a byte for each code. */
#define INTEGER_HEADER_BYTES 6
#define INTEGER_TYPE_ID(bits, values) (BEYOND_GGUF + 8 + 3 * (bits) + (values) / 64)

/* clang-format off */
#define INTEGER_TYPES(BLOCK, SHARED, bits, group_values, offset)                                   \
    BLOCK(INT##bits##_128, INTEGER_TYPE_ID(bits, 128), 128, INTEGER_HEADER_BYTES + 128,            \
          split_int##bits##_128, NULL, group_values, bits, 0, offset, .has_minimum = true,         \
          .minimum_is_f32 = true, .size_varies = true)                                             \
    SHARED(INT##bits##_64, INTEGER_TYPE_ID(bits, 64), 64, INTEGER_HEADER_BYTES + 64,               \
           split_int##bits##_64, INT##bits##_128)                                                  \
    SHARED(INT##bits##_32, INTEGER_TYPE_ID(bits, 32), 32, INTEGER_HEADER_BYTES + 32,               \
           split_int##bits##_32, INT##bits##_128)

#define TENSOR_TYPES(FLOAT, BLOCK, SHARED, RAW, REFUSED)                                           \
    FLOAT(F32,   0, 4, decode_f32)                                                                 \
    FLOAT(F16,   1, 2, decode_f16)                                                                 \
    FLOAT(BF16, 30, 2, decode_bf16)                                                                \
    FLOAT(F8_E4M3, 43, 1, decode_e4m3)                                                             \
                                                                                                   \
    BLOCK(Q4_0,      2,  32,  18, split_q4_0, encode_q4_0, 32, 4, 0, .offset = 8)                  \
    BLOCK(Q4_1,      3,  32,  20, split_q4_1,    NULL, 32, 4, 0, .has_minimum = true)              \
    BLOCK(Q5_0,      6,  32,  22, split_q5_0,    NULL, 32, 5, 0, .offset = 16)                     \
    BLOCK(Q5_1,      7,  32,  24, split_q5_1,    NULL, 32, 5, 0, .has_minimum = true)              \
    BLOCK(Q8_0,      8,  32,  34, split_q8_0, encode_q8_0, 32, 8, 0, .offset = 128)                \
    BLOCK(IQ4_NL,   20,  32,  18, split_q4_0,    NULL, 32, 4, 0, 128, .levels = iq4_levels)        \
    BLOCK(MXFP4,    39,  32,  17, split_mxfp4,   NULL, 32, 4, 0, 16, fp4_levels,                   \
          .scale_is_bf16 = true)                                                                   \
    BLOCK(Q2_K,     10, 256,  84, split_q2_k,    NULL, 16, 2, 4, .has_minimum = true)              \
    BLOCK(Q3_K,     11, 256, 110, split_q3_k,    NULL, 16, 3, 8, .offset = 4)                      \
    BLOCK(Q4_K,     12, 256, 144, split_q4_k,    NULL, 32, 4, 6, .has_minimum = true)              \
    BLOCK(Q5_K,     13, 256, 176, split_q5_k,    NULL, 32, 5, 6, .has_minimum = true)              \
    BLOCK(Q6_K,     14, 256, 210, split_q6_k,    NULL, 16, 6, 8, .offset = 32)                     \
    BLOCK(IQ4_XS,   23, 256, 136, split_iq4_xs,  NULL, 32, 4, 8, 128, .levels = iq4_levels)        \
    BLOCK(IQ3_S,    21, 256, 110, split_iq3_s,   NULL, 32, 4, 8, 16, .levels = iq3_s_levels)       \
    BLOCK(IQ3_XXS,  18, 256,  98, split_iq3_xxs, NULL, 32, 4, 8, 128, iq3_xxs_levels,              \
          .fraction_bits = 2)                                                                      \
    BLOCK(IQ2_S,    22, 256,  82, split_iq2_s,   NULL, 16, 3, 6, 128, iq2_levels,                  \
          .fraction_bits = 3)                                                                      \
    BLOCK(IQ1_S,    19, 256,  50, split_iq1_s,   NULL, 16, 3, 6, 16, iq1_levels,                   \
          .fraction_bits = 3)                                                                      \
                                                                                                   \
    SHARED(IQ2_XS,  17, 256,  74, split_iq2_xs,  IQ2_S)                                            \
    SHARED(IQ2_XXS, 16, 256,  66, split_iq2_xxs, IQ2_S)                                            \
    SHARED(IQ1_M,   29, 256,  56, split_iq1_m,   IQ1_S)                                            \
                                                                                                   \
    BLOCK(Q1_0,     41, 128,  18, split_q1_0,    NULL, 32, 1, 0, .offset = 1)                      \
    BLOCK(PQ2_0,   142, 128,  34, split_pq2_0,   NULL, 32, 2, 0, 1, .size_varies = true)           \
    BLOCK(PTQ1_0,  143, 128,  28, split_ptq1_0,  NULL, 32, 2, 0, 1, .is_ternary = true)            \
    BLOCK(NVFP4,    40,  64,  36, split_nvfp4,   NULL, 16, 4, 0, 16, fp4_levels,                   \
          .fraction_bits = 1, .scales_are_e4m3 = true)                                             \
    SHARED(Q2_0,    42,  64,  18, split_q2_0,    PQ2_0)                                            \
    SHARED(TQ2_0,   35, 256,  66, split_tq2_0,   PQ2_0)                                            \
    SHARED(TQ1_0,   34, 256,  54, split_tq1_0,   PTQ1_0)                                           \
                                                                                                   \
    INTEGER_TYPES(BLOCK, SHARED, 2, 32, 0)                                                         \
    INTEGER_TYPES(BLOCK, SHARED, 3, 32, 0)                                                         \
    INTEGER_TYPES(BLOCK, SHARED, 4, 32, 0)                                                         \
    INTEGER_TYPES(BLOCK, SHARED, 5, 32, 0)                                                         \
    INTEGER_TYPES(BLOCK, SHARED, 6, 16, 32)                                                        \
    INTEGER_TYPES(BLOCK, SHARED, 8, 32, 128)                                                       \
                                                                                                   \
    RAW(I8,   24, 1)                                                                               \
    RAW(I16,  25, 2)                                                                               \
    RAW(I32,  26, 4)                                                                               \
    RAW(I64,  27, 8)                                                                               \
    RAW(F64,  28, 8)                                                                               \
    RAW(U8,   BEYOND_GGUF + 0, 1)                                                                  \
    RAW(U16,  BEYOND_GGUF + 1, 2)                                                                  \
    RAW(U32,  BEYOND_GGUF + 2, 4)                                                                  \
    RAW(U64,  BEYOND_GGUF + 3, 8)                                                                  \
    RAW(BOOL, BEYOND_GGUF + 4, 1)                                                                  \
    RAW(F8_E8M0, BEYOND_GGUF + 5, 1)                                                               \
                                                                                                   \
    REFUSED(Q8_1,      9)                                                                          \
    REFUSED(Q8_K,     15)                                                                          \
    REFUSED(Q4_0_4_4, 31)                                                                          \
    REFUSED(Q4_0_4_8, 32)                                                                          \
    REFUSED(Q4_0_8_8, 33)

/* ---- The codings' levels ---- */

static const uint8_t iq4_levels[16] = {1, 24, 45, 63, 79, 93, 106, 118,
                                       129, 141, 153, 166, 181, 197, 217, 241};
/* Twice the E2M1 floats, so that they are whole; the scale is halved to match. */
static const uint8_t fp4_levels[16] = {16, 17, 18, 19, 20, 22, 24, 28,
                                       16, 15, 14, 13, 12, 10, 8, 4};
static const uint8_t iq3_s_levels[16] = {17, 19, 21, 23, 25, 27, 29, 31, 15, 13, 11, 9, 7, 5, 3, 1};
static const uint8_t iq3_xxs_levels[16] = {132, 140, 148, 156, 164, 172, 180, 190,
                                           124, 116, 108, 100, 92, 84, 76, 66};
static const uint8_t iq2_levels[16] = {136, 153, 171, 128, 120, 103, 85, 128};
static const uint8_t iq1_levels[16] = {9, 17, 25, 16, 7, 15, 23, 16};
/* clang-format on */

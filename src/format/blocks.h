/* Quantisation blocks. The types differ in where they keep their bits, but all mean the same:
 *
 *     value[i] = scale * group_scales[g] * level(codes[i]) - minimum * group_minimums[g]
 *
 * where g is i's group. Each type has one function that splits a block into those parts; decoding
 * and the CPU backend's repacking are written once, on top of it. */
#pragma once

#include "base/specialise.h"
#include "format/tensor.h"

#define BLOCK_MAX_VALUES 256
#define BLOCK_MAX_GROUPS 16

struct block_parts {
    uint16_t scale; /* F16, or BF16 where the coding says so. */
    uint16_t minimum;
    int8_t group_scales[BLOCK_MAX_GROUPS];
    int8_t group_minimums[BLOCK_MAX_GROUPS];
    uint8_t codes[BLOCK_MAX_VALUES];
};

typedef struct {
    int values;       /* In a block: 32, which is a single group, or 256. */
    int group_values; /* 16 or 32. */
    int code_bits;
    int group_bits; /* Enough for a group's scale or minimum: 4 or 6 unsigned, or 8 signed. */
    int offset;     /* level(code) = ((levels ? levels[code] : code) - offset) * unit */
    const uint8_t *levels;
    int fraction_bits; /* unit = 2^-fraction_bits */
    bool has_minimum;
    bool scale_is_bf16;
} block_coding;

/* What a step of one level is worth, at scale 1. */
INLINE float block_unit(block_coding coding)
{
    return 1.0f / (float)(1 << coding.fraction_bits);
}

/* Inline, so that a kernel for one type sees these as constants. */
INLINE block_coding block_coding_of(tensor_type type)
{
    /* clang-format off */
    static const uint8_t iq4[16] = {1, 24, 45, 63, 79, 93, 106, 118,
                                    129, 141, 153, 166, 181, 197, 217, 241};
    /* Twice the E2M1 floats, so that they are whole; the scale is halved to match. */
    static const uint8_t fp4[16] = {16, 17, 18, 19, 20, 22, 24, 28, 16, 15, 14, 13, 12, 10, 8, 4};
    static const uint8_t iq3_s[16] = {17, 19, 21, 23, 25, 27, 29, 31, 15, 13, 11, 9, 7, 5, 3, 1};
    static const uint8_t iq3_xxs[16] = {132, 140, 148, 156, 164, 172, 180, 190,
                                        124, 116, 108, 100, 92, 84, 76, 66};
    static const uint8_t iq2[16] = {136, 153, 171, 128, 120, 103, 85, 128};
    static const uint8_t iq1[16] = {9, 17, 25, 16, 7, 15, 23, 16};
    switch (type) {
    case TYPE_Q4_0:    return (block_coding){32,  32, 4, 0, .offset = 8};
    case TYPE_Q4_1:    return (block_coding){32,  32, 4, 0, .has_minimum = true};
    case TYPE_Q5_0:    return (block_coding){32,  32, 5, 0, .offset = 16};
    case TYPE_Q5_1:    return (block_coding){32,  32, 5, 0, .has_minimum = true};
    case TYPE_Q8_0:    return (block_coding){32,  32, 8, 0, .offset = 128};
    case TYPE_IQ4_NL:  return (block_coding){32,  32, 4, 0, 128, .levels = iq4};
    case TYPE_MXFP4:   return (block_coding){32,  32, 4, 0, 16, fp4, .scale_is_bf16 = true};
    case TYPE_Q2_K:    return (block_coding){256, 16, 2, 4, .has_minimum = true};
    case TYPE_Q3_K:    return (block_coding){256, 16, 3, 8, .offset = 4};
    case TYPE_Q4_K:    return (block_coding){256, 32, 4, 6, .has_minimum = true};
    case TYPE_Q5_K:    return (block_coding){256, 32, 5, 6, .has_minimum = true};
    case TYPE_Q6_K:    return (block_coding){256, 16, 6, 8, .offset = 32};
    case TYPE_IQ4_XS:  return (block_coding){256, 32, 4, 8, 128, .levels = iq4};
    case TYPE_IQ3_S:   return (block_coding){256, 32, 4, 8, 16, .levels = iq3_s};
    case TYPE_IQ3_XXS: return (block_coding){256, 32, 4, 8, 128, iq3_xxs, .fraction_bits = 2};
    case TYPE_IQ2_XXS:
    case TYPE_IQ2_XS:
    case TYPE_IQ2_S:   return (block_coding){256, 16, 3, 6, 128, iq2, .fraction_bits = 3};
    case TYPE_IQ1_S:
    case TYPE_IQ1_M:   return (block_coding){256, 16, 3, 6, 16, iq1, .fraction_bits = 3};
    default:           return (block_coding){.values = 1};
    }
    /* clang-format on */
}

static inline uint16_t read_u16(const uint8_t *bytes)
{
    return (uint16_t)(bytes[0] | bytes[1] << 8);
}

/* Each fills the parts that its coding has, and leaves the others alone. */
void split_q4_0(const uint8_t *block, block_parts *parts);
void split_q4_1(const uint8_t *block, block_parts *parts);
void split_q5_0(const uint8_t *block, block_parts *parts);
void split_q5_1(const uint8_t *block, block_parts *parts);
void split_q8_0(const uint8_t *block, block_parts *parts);
void split_mxfp4(const uint8_t *block, block_parts *parts);
void split_q2_k(const uint8_t *block, block_parts *parts);
void split_q3_k(const uint8_t *block, block_parts *parts);
void split_q4_k(const uint8_t *block, block_parts *parts);
void split_q5_k(const uint8_t *block, block_parts *parts);
void split_q6_k(const uint8_t *block, block_parts *parts);
void split_iq4_xs(const uint8_t *block, block_parts *parts);
void split_iq3_s(const uint8_t *block, block_parts *parts);
void split_iq3_xxs(const uint8_t *block, block_parts *parts);
void split_iq2_s(const uint8_t *block, block_parts *parts);
void split_iq2_xs(const uint8_t *block, block_parts *parts);
void split_iq2_xxs(const uint8_t *block, block_parts *parts);
void split_iq1_m(const uint8_t *block, block_parts *parts);
void split_iq1_s(const uint8_t *block, block_parts *parts);

/* Each quantises 32 values to the same bytes as llama.cpp does. */
void encode_q4_0(const float *values, uint8_t *block);
void encode_q8_0(const float *values, uint8_t *block);

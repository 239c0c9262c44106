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
    int offset;     /* level(code) = (levels ? levels[code] : code) - offset */
    const uint8_t *levels;
    bool has_minimum;
    bool scale_is_bf16;
} block_coding;

/* Inline, so that a kernel for one type sees these as constants. */
INLINE block_coding block_coding_of(tensor_type type)
{
    static const uint8_t iq4_levels[16] = {1,   24,  45,  63,  79,  93,  106, 118,
                                           129, 141, 153, 166, 181, 197, 217, 241};
    /* Twice the E2M1 floats, so that they are whole; the scale is halved to match. */
    static const uint8_t fp4_levels[16] = {16, 17, 18, 19, 20, 22, 24, 28,
                                           16, 15, 14, 13, 12, 10, 8,  4};
    switch (type) {
    case TYPE_Q4_0:
        return (block_coding){32, 32, .code_bits = 4, .offset = 8};
    case TYPE_Q4_1:
        return (block_coding){32, 32, .code_bits = 4, .has_minimum = true};
    case TYPE_Q5_0:
        return (block_coding){32, 32, .code_bits = 5, .offset = 16};
    case TYPE_Q5_1:
        return (block_coding){32, 32, .code_bits = 5, .has_minimum = true};
    case TYPE_Q8_0:
        return (block_coding){32, 32, .code_bits = 8, .offset = 128};
    case TYPE_IQ4_NL:
        return (block_coding){32, 32, .code_bits = 4, .offset = 128, .levels = iq4_levels};
    case TYPE_MXFP4:
        return (block_coding){32, 32, 4, .offset = 16, .levels = fp4_levels, .scale_is_bf16 = true};
    case TYPE_Q2_K:
        return (block_coding){256, 16, .code_bits = 2, .group_bits = 4, .has_minimum = true};
    case TYPE_Q3_K:
        return (block_coding){256, 16, .code_bits = 3, .group_bits = 8, .offset = 4};
    case TYPE_Q4_K:
        return (block_coding){256, 32, .code_bits = 4, .group_bits = 6, .has_minimum = true};
    case TYPE_Q5_K:
        return (block_coding){256, 32, .code_bits = 5, .group_bits = 6, .has_minimum = true};
    case TYPE_Q6_K:
        return (block_coding){256, 16, .code_bits = 6, .group_bits = 8, .offset = 32};
    case TYPE_IQ4_XS:
        return (block_coding){256, 32, 4, .group_bits = 8, .offset = 128, .levels = iq4_levels};
    default:
        return (block_coding){.values = 1};
    }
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

/* Each quantises 32 values to the same bytes as llama.cpp does. */
void encode_q4_0(const float *values, uint8_t *block);
void encode_q8_0(const float *values, uint8_t *block);

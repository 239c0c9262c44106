/* Quantisation blocks. The types differ in where they keep their bits, but all mean the same:
 *
 *     value[i] = scale * group_scales[g] * level(codes[i]) - minimum * group_minimums[g]
 *
 * where g is i's group. Each type has a splitter, a function that takes a block apart into those;
 * decoding and the CPU backend's repacking are written once, on top of it. */
#pragma once

#include "base/specialise.h"
#include "format/types.h"

#define BLOCK_MAX_GROUPS 16

struct block_parts {
    uint16_t scale; /* F16, or BF16 where the coding says so. */
    uint16_t minimum;
    float f32_minimum; /* In its place, where the coding says so. */
    int8_t group_scales[BLOCK_MAX_GROUPS];
    int8_t group_minimums[BLOCK_MAX_GROUPS];
    uint8_t codes[BLOCK_MAX_VALUES];
};

/* How a type's parts make values. A row of type_list.h gives the fields from the second on. */
typedef struct {
    /* The kernels' block, which has 256 values if groups have whole numbers for scales. A larger
     * block of a file is several of these. */
    int values;
    int group_values; /* 16 or 32. */
    int code_bits;    /* A code of one bit is 0 or 2. */
    int group_bits;   /* For a group's scale or minimum: none, 4 or 6 unsigned, or 8 signed. */
    int offset;       /* level(code) = ((levels ? levels[code] : code) - offset) * unit */
    const uint8_t *levels;
    int fraction_bits; /* unit = 2^-fraction_bits */
    bool has_minimum;
    bool scale_is_bf16;
    bool minimum_is_f32;
    bool scales_are_e4m3; /* The block has no scale, and those of its groups are such floats. */
    bool is_ternary;      /* No code is above 2, so five fit in a byte. */
    bool size_varies;     /* Types with smaller blocks share its kernels. */
} block_coding;

/* What a step of one level is worth, at scale 1. */
INLINE float block_unit(block_coding coding)
{
    return 1.0f / (float)(1 << coding.fraction_bits);
}

/* Inline, so that a kernel for one type sees these as constants. A float is a block of one. */
INLINE block_coding block_coding_of(tensor_type type)
{
#define SHARED_CASE(name, id, values, bytes, splitter, coded_as) \
    most_values = type == TYPE_##name ? (values) : most_values;  \
    type = type == TYPE_##name ? TYPE_##coded_as : type;
#define OWN_CASE(name, id, values, bytes, splitter, encoder, ...) \
    case TYPE_##name:                                             \
        coding = (block_coding){values, __VA_ARGS__};             \
        break;

    block_coding coding = {.values = 1};
    int most_values = BLOCK_MAX_VALUES;
    TENSOR_TYPES(NO_ROW, NO_ROW, SHARED_CASE, NO_ROW, NO_ROW)
    switch (type) {
        TENSOR_TYPES(NO_ROW, OWN_CASE, NO_ROW, NO_ROW, NO_ROW)
    default:
        break;
    }
    if (coding.scales_are_e4m3)
        most_values = 2 * coding.group_values; /* The two fill the place of a scale. */
    coding.values = coding.values < most_values ? coding.values : most_values;
    return coding;
#undef SHARED_CASE
#undef OWN_CASE
}

static inline uint16_t read_u16(const uint8_t *bytes)
{
    return (uint16_t)(bytes[0] | bytes[1] << 8);
}

/* 2^(exponent - 128) in BF16, which is subnormal for the two lowest exponents. */
static inline uint16_t mxfp4_scale(uint8_t exponent)
{
    return (uint16_t)(exponent < 2 ? 0x20 << exponent : (exponent - 1) << 7);
}

/* Each splitter fills the parts that its coding has, and leaves the others alone. */
#define DECLARE_SPLITTER(name, id, values, bytes, splitter, ...) \
    void splitter(const uint8_t *block, block_parts *parts);
TENSOR_TYPES(NO_ROW, DECLARE_SPLITTER, DECLARE_SPLITTER, NO_ROW, NO_ROW)
#undef DECLARE_SPLITTER

/* Each quantises 32 values to the same bytes as llama.cpp does. */
void encode_q4_0(const float *values, uint8_t *block);
void encode_q8_0(const float *values, uint8_t *block);

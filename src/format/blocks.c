#include "format/blocks.h"

#include <math.h>

#include "format/half.h"

#define HALF_SIGN 0x8000
#define IN_EACH_BYTE UINT64_C(0x0101010101010101)

/* The usual layout: the lowest `bits` of `stride` bytes hold the first `stride` codes, the next
 * bits hold the next, and so on; then come further runs of `stride` bytes. The fields are put at
 * bit `at` of the codes, above what an earlier call put there. */
INLINE void spread_fields(const uint8_t *restrict bytes, int bits, int stride, int count, int at,
                          uint8_t *restrict codes)
{
    int per_byte = 8 / bits;
    int unit = MIN(stride, 8);
    uint64_t mask = ((1U << bits) - 1) * IN_EACH_BYTE;
    UNROLLED
    for (int run = 0; run < count / stride; run++) {
        UNROLLED
        for (int i = 0; i < stride; i += unit) {
            uint64_t fields = 0;
            uint64_t earlier = 0;
            memcpy(&fields, bytes + run / per_byte * stride + i, (size_t)unit);
            if (at)
                memcpy(&earlier, codes + run * stride + i, (size_t)unit);
            fields = earlier | (fields >> (run % per_byte * bits) & mask) << at;
            memcpy(codes + run * stride + i, &fields, (size_t)unit);
        }
    }
}

/* Bit i of the byte becomes bit `at` of byte i. */
INLINE uint64_t bits_as_bytes(uint8_t byte, int at)
{
    uint64_t one_bit_a_byte = byte * IN_EACH_BYTE & 0x8040201008040201U;
    return ((one_bit_a_byte + 0x7F * IN_EACH_BYTE) >> 7 & IN_EACH_BYTE) << at;
}

/* Bit i of four bytes is the fifth bit of code i. */
static void add_fifth_bits(const uint8_t *bytes, uint8_t *codes)
{
    for (int i = 0; i < 4; i++) {
        uint64_t eight;
        memcpy(&eight, codes + 8 * i, sizeof eight);
        eight |= bits_as_bytes(bytes[i], 4);
        memcpy(codes + 8 * i, &eight, sizeof eight);
    }
}

void split_q4_0(const uint8_t *block, block_parts *parts)
{
    parts->scale = read_u16(block);
    spread_fields(block + 2, 4, 16, 32, 0, parts->codes);
}

/* The types that end in _1 add their second number, where the K types subtract theirs. */
void split_q4_1(const uint8_t *block, block_parts *parts)
{
    parts->scale = read_u16(block);
    parts->minimum = read_u16(block + 2) ^ HALF_SIGN;
    spread_fields(block + 4, 4, 16, 32, 0, parts->codes);
}

void split_q5_0(const uint8_t *block, block_parts *parts)
{
    parts->scale = read_u16(block);
    spread_fields(block + 6, 4, 16, 32, 0, parts->codes);
    add_fifth_bits(block + 2, parts->codes);
}

void split_q5_1(const uint8_t *block, block_parts *parts)
{
    parts->scale = read_u16(block);
    parts->minimum = read_u16(block + 2) ^ HALF_SIGN;
    spread_fields(block + 8, 4, 16, 32, 0, parts->codes);
    add_fifth_bits(block + 4, parts->codes);
}

void split_q8_0(const uint8_t *restrict block, block_parts *restrict parts)
{
    parts->scale = read_u16(block);
    for (int i = 0; i < 32; i++)
        parts->codes[i] = block[2 + i] ^ 0x80;
}

void split_mxfp4(const uint8_t *block, block_parts *parts)
{
    parts->scale = mxfp4_scale(block[0]);
    spread_fields(block + 1, 4, 16, 32, 0, parts->codes);
}

void split_q2_k(const uint8_t *block, block_parts *parts)
{
    for (int group = 0; group < 16; group++) {
        parts->group_scales[group] = (int8_t)(block[group] & 15);
        parts->group_minimums[group] = (int8_t)(block[group] >> 4);
    }
    spread_fields(block + 16, 2, 32, 256, 0, parts->codes);
    parts->scale = read_u16(block + 80);
    parts->minimum = read_u16(block + 82);
}

void split_q3_k(const uint8_t *block, block_parts *parts)
{
    spread_fields(block + 32, 2, 32, 256, 0, parts->codes);
    spread_fields(block, 1, 32, 256, 2, parts->codes);
    uint8_t scales[16];
    spread_fields(block + 96, 4, 8, 16, 0, scales);
    spread_fields(block + 104, 2, 4, 16, 4, scales);
    for (int group = 0; group < 16; group++)
        parts->group_scales[group] = (int8_t)(scales[group] - 32);
    parts->scale = read_u16(block + 108);
}

/* Q4_K and Q5_K open alike. Of their six-bit numbers, those of the last four groups keep their
 * top two bits above those of the first four. */
static void split_k_header(const uint8_t *block, block_parts *parts)
{
    parts->scale = read_u16(block);
    parts->minimum = read_u16(block + 2);
    const uint8_t *scales = block + 4;
    const uint8_t *minimums = block + 8;
    const uint8_t *nibbles = block + 12;
    for (int i = 0; i < 4; i++) {
        parts->group_scales[i] = (int8_t)(scales[i] & 63);
        parts->group_minimums[i] = (int8_t)(minimums[i] & 63);
        parts->group_scales[i + 4] = (int8_t)((nibbles[i] & 15) | scales[i] >> 6 << 4);
        parts->group_minimums[i + 4] = (int8_t)(nibbles[i] >> 4 | minimums[i] >> 6 << 4);
    }
}

void split_q4_k(const uint8_t *block, block_parts *parts)
{
    split_k_header(block, parts);
    spread_fields(block + 16, 4, 32, 256, 0, parts->codes);
}

void split_q5_k(const uint8_t *block, block_parts *parts)
{
    split_k_header(block, parts);
    spread_fields(block + 48, 4, 32, 256, 0, parts->codes);
    spread_fields(block + 16, 1, 32, 256, 4, parts->codes);
}

void split_q6_k(const uint8_t *block, block_parts *parts)
{
    spread_fields(block, 4, 64, 256, 0, parts->codes);
    spread_fields(block + 128, 2, 32, 256, 4, parts->codes);
    memcpy(parts->group_scales, block + 192, 16);
    parts->scale = read_u16(block + 208);
}

void split_iq4_xs(const uint8_t *block, block_parts *parts)
{
    parts->scale = read_u16(block);
    uint8_t scales[8];
    spread_fields(block + 4, 4, 1, 8, 0, scales);
    spread_fields(block + 2, 2, 1, 8, 4, scales);
    for (int group = 0; group < 8; group++)
        parts->group_scales[group] = (int8_t)(scales[group] - 32);
    spread_fields(block + 8, 4, 16, 256, 0, parts->codes);
}

/* ---- One and two bits ---- */

void split_q1_0(const uint8_t *block, block_parts *parts)
{
    parts->scale = read_u16(block);
    for (int i = 0; i < 16; i++) {
        uint64_t eight = bits_as_bytes(block[2 + i], 1);
        memcpy(parts->codes + 8 * i, &eight, sizeof eight);
    }
}

/* Four neighbours share a byte. */
INLINE void split_two_bits(const uint8_t *restrict block, int count, block_parts *restrict parts)
{
    parts->scale = read_u16(block);
    for (int i = 0; i < count / 4; i++) {
        uint32_t halves = block[2 + i] | (uint32_t)block[2 + i] << 12;
        uint32_t four = (halves | halves << 6) & 0x03030303;
        memcpy(parts->codes + 4 * i, &four, sizeof four);
    }
}

void split_q2_0(const uint8_t *block, block_parts *parts)
{
    split_two_bits(block, 64, parts);
}

void split_pq2_0(const uint8_t *block, block_parts *parts)
{
    split_two_bits(block, 128, parts);
}

void split_tq2_0(const uint8_t *block, block_parts *parts)
{
    spread_fields(block, 2, 32, 256, 0, parts->codes);
    parts->scale = read_u16(block + 64);
}

/* Each of `stride` bytes is a fraction of 256, and its first digits in base three are codes that
 * lie `stride` apart. Returns the end of those. */
INLINE uint8_t *spread_digits(const uint8_t *restrict bytes, int stride, int digits,
                              uint8_t *restrict codes)
{
    for (int digit = 0, power = 1; digit < digits; digit++, power *= 3) {
        for (int i = 0; i < stride; i++)
            *codes++ = (uint8_t)((uint8_t)(bytes[i] * power) * 3 >> 8);
    }
    return codes;
}

INLINE void split_ternary(const uint8_t *block, int count, block_parts *parts)
{
    int unit = count / 64;
    uint8_t *codes = spread_digits(block, 8 * unit, 5, parts->codes);
    codes = spread_digits(block + 8 * unit, 4 * unit, 5, codes);
    spread_digits(block + 12 * unit, unit, 4, codes);
    parts->scale = read_u16(block + 13 * unit);
}

void split_tq1_0(const uint8_t *block, block_parts *parts)
{
    split_ternary(block, 256, parts);
}

void split_ptq1_0(const uint8_t *block, block_parts *parts)
{
    split_ternary(block, 128, parts);
}

/* ---- Groups with floats of their own ---- */

/* As in ggml, a scale has no sign, and NaN counts as zero. */
void split_nvfp4(const uint8_t *block, block_parts *parts)
{
    for (int group = 0; group < 4; group++)
        parts->group_scales[group] =
            (int8_t)((block[group] & 0x7F) == 0x7F ? 0 : block[group] & 0x7F);
    spread_fields(block + 4, 4, 8, 64, 0, parts->codes);
}

static void split_integers(const uint8_t *restrict block, int bits, int count,
                           block_parts *restrict parts)
{
    parts->scale = read_u16(block);
    memcpy(&parts->f32_minimum, block + 2, sizeof(float));
    for (int i = 0; i < count; i++)
        parts->codes[i] = block[INTEGER_HEADER_BYTES + i] & (uint8_t)((1 << bits) - 1);
}

#define INTEGER_SPLITTER(bits, count)                                        \
    void split_int##bits##_##count(const uint8_t *block, block_parts *parts) \
    {                                                                        \
        split_integers(block, bits, count, parts);                           \
    }
#define INTEGER_SPLITTERS(bits) \
    INTEGER_SPLITTER(bits, 32) INTEGER_SPLITTER(bits, 64) INTEGER_SPLITTER(bits, 128)

INTEGER_SPLITTERS(2)
INTEGER_SPLITTERS(3)
INTEGER_SPLITTERS(4)
INTEGER_SPLITTERS(5)
INTEGER_SPLITTERS(6)
INTEGER_SPLITTERS(8)

/* ---- Quantising ---- */

/* Compares bits, which vectorises, and which lets a NaN win and so reach the scale. */
static float largest_magnitude(const float *values)
{
    int32_t largest = 0;
    for (int i = 0; i < 32; i++) {
        int32_t magnitude = (int32_t)(float_to_bits(values[i]) & 0x7FFFFFFF);
        largest = MAX(largest, magnitude);
    }
    return float_from_bits((uint32_t)largest);
}

/* Writes the scale and returns its inverse; 0 if that, or any value, is not finite. */
static float write_scale(float scale, uint8_t *block)
{
    uint16_t half = float_to_half(scale);
    memcpy(block, &half, sizeof half);
    return isnormal(scale) ? 1.0f / scale : 0.0f;
}

void encode_q8_0(const float *restrict values, uint8_t *restrict block)
{
    float inverse = write_scale(largest_magnitude(values) / 127, block);
    memset(block + 2, 0, 32);
    if (inverse == 0)
        return;
    for (int i = 0; i < 32; i++) {
        /* Just under a half, so that truncating rounds halves away from zero and nothing else. */
        float scaled = values[i] * inverse;
        block[2 + i] = (uint8_t)(int)(scaled + copysignf(0x1.fffffep-2f, scaled));
    }
}

/* The value of largest magnitude, whatever its sign, becomes level -8. */
void encode_q4_0(const float *restrict values, uint8_t *restrict block)
{
    float largest = largest_magnitude(values);
    int at = 0;
    while (fabsf(values[at]) < largest)
        at++;
    float inverse = write_scale(copysignf(largest, values[at]) / -8, block);
    memset(block + 2, 0x88, 16);
    if (inverse == 0)
        return;
    for (int i = 0; i < 16; i++) {
        int low = (int)(values[i] * inverse + 8.5f);
        int high = (int)(values[i + 16] * inverse + 8.5f);
        block[2 + i] = (uint8_t)(MIN(low, 15) | MIN(high, 15) << 4);
    }
}

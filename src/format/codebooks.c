/* The codebook types. A block lists entries of a fixed grid, which give the sizes of four or eight
 * values; a sign bit for each value, or for IQ1 a shift for each eight, completes the codes. */
#include "format/blocks.h"

#include <string.h>

#include "format/grids.h"

static uint32_t read_u32(const uint8_t *bytes)
{
    return read_u16(bytes) | (uint32_t)read_u16(bytes + 2) << 16;
}

/* Field `index` of a little-endian run of fields that are `bits` wide: 1, 2 or 4. */
static uint32_t read_field(const uint8_t *bytes, int bits, int index)
{
    return bytes[index * bits / 8] >> (index * bits % 8) & ((1U << bits) - 1);
}

/* Seven signs are stored, and the eighth makes their number even. */
static uint32_t complete_signs(uint32_t seven)
{
    return (seven & 127) | (uint32_t)__builtin_parity(seven & 127) << 7;
}

/* Halves, then quarters, then single fields move apart, until each of eight has a byte. */
INLINE uint64_t spread_eight(uint64_t fields, int bits)
{
    UNROLLED
    for (int together = 4; together > 0; together /= 2) {
        uint64_t starts = UINT64_MAX / (UINT64_MAX >> (64 - 16 * together));
        uint64_t mask = ((UINT64_C(1) << together * bits) - 1) * starts;
        fields = (fields & mask) | (fields >> together * bits & mask) << 8 * together;
    }
    return fields;
}

/* Eight codes: each a digit of `bits` bits, under its bit of `signs`. */
INLINE void write_codes(uint32_t digits, int bits, uint32_t signs, uint8_t *codes)
{
    uint64_t eight = spread_eight(digits, bits) | spread_eight(signs, 1) << bits;
    memcpy(codes, &eight, sizeof eight);
}

static int8_t odd_scale(uint32_t stored)
{
    return (int8_t)(2 * stored + 1);
}

/* The three IQ2 types share a coding, whose groups are of 16 values. */
void split_iq2_xxs(const uint8_t *block, block_parts *parts)
{
    parts->scale = read_u16(block);
    for (int eight = 0; eight < 32; eight++) {
        const uint8_t *run = block + 2 + eight / 4 * 8;
        parts->group_scales[eight / 2] = odd_scale(run[7] >> 4);
        write_codes(iq2_xxs_grid[run[eight % 4]], 2,
                    complete_signs(read_u32(run + 4) >> (eight % 4 * 7)), parts->codes + 8 * eight);
    }
}

void split_iq2_xs(const uint8_t *block, block_parts *parts)
{
    parts->scale = read_u16(block);
    for (int eight = 0; eight < 32; eight++) {
        uint32_t entry = read_u16(block + 2 + 2 * eight);
        parts->group_scales[eight / 2] = odd_scale(read_field(block + 66, 4, eight / 2));
        write_codes(iq2_xs_grid[entry & 511], 2, complete_signs(entry >> 9),
                    parts->codes + 8 * eight);
    }
}

void split_iq2_s(const uint8_t *block, block_parts *parts)
{
    parts->scale = read_u16(block);
    for (int eight = 0; eight < 32; eight++) {
        uint32_t entry = block[2 + eight] | read_field(block + 66, 2, eight) << 8;
        parts->group_scales[eight / 2] = odd_scale(read_field(block + 74, 4, eight / 2));
        write_codes(iq2_s_grid[entry], 2, block[34 + eight], parts->codes + 8 * eight);
    }
}

void split_iq3_xxs(const uint8_t *block, block_parts *parts)
{
    parts->scale = read_u16(block);
    for (int eight = 0; eight < 32; eight++) {
        const uint8_t *entries = block + 2 + 2 * eight;
        uint32_t word = read_u32(block + 66 + eight / 4 * 4);
        parts->group_scales[eight / 4] = odd_scale(word >> 28);
        write_codes(iq3_xxs_grid[entries[0]] | (uint32_t)iq3_xxs_grid[entries[1]] << 12, 3,
                    complete_signs(word >> (eight % 4 * 7)), parts->codes + 8 * eight);
    }
}

void split_iq3_s(const uint8_t *block, block_parts *parts)
{
    parts->scale = read_u16(block);
    for (int eight = 0; eight < 32; eight++) {
        uint32_t first = block[2 + 2 * eight] | read_field(block + 66, 1, 2 * eight) << 8;
        uint32_t second = block[3 + 2 * eight] | read_field(block + 66, 1, 2 * eight + 1) << 8;
        parts->group_scales[eight / 4] = odd_scale(read_field(block + 106, 4, eight / 4));
        write_codes(iq3_s_grid[first] | (uint32_t)iq3_s_grid[second] << 12, 3, block[74 + eight],
                    parts->codes + 8 * eight);
    }
}

/* The two IQ1 types share a coding too. */
void split_iq1_s(const uint8_t *block, block_parts *parts)
{
    parts->scale = read_u16(block);
    for (int eight = 0; eight < 32; eight++) {
        uint32_t word = read_u16(block + 34 + eight / 4 * 2);
        uint32_t entry = block[2 + eight] | (word >> (eight % 4 * 3) & 7) << 8;
        parts->group_scales[eight / 2] = odd_scale(word >> 12 & 7);
        write_codes(iq1_grid[entry], 2, word >> 15 ? 0xFF : 0, parts->codes + 8 * eight);
    }
}

/* Its scale is spread over the top four bits of the four words that hold the groups' scales. */
void split_iq1_m(const uint8_t *block, block_parts *parts)
{
    parts->scale = 0;
    for (int i = 0; i < 4; i++)
        parts->scale |= (uint16_t)(block[49 + 2 * i] >> 4 << 4 * i);
    for (int eight = 0; eight < 32; eight++) {
        uint32_t high = read_field(block + 32, 4, eight);
        uint32_t word = read_u16(block + 48 + eight / 8 * 2);
        parts->group_scales[eight / 2] = odd_scale(word >> (eight / 2 % 4 * 3) & 7);
        write_codes(iq1_grid[block[eight] | (high & 7) << 8], 2, high >> 3 ? 0xFF : 0,
                    parts->codes + 8 * eight);
    }
}

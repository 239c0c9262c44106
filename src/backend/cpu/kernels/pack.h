/* Repacking rows into a panel, whose layout is in panel.h. Rows are transposed a word at a time, so
 * that each has a lane, and their bits are then moved in all the lanes at once.
 *
 * An expert that is not in memory is repacked at each use, so the commonest types go straight from
 * a file's blocks. The others are split first, and share pack_quads. */
#pragma once

#include "backend/cpu/kernels/block_product.h"

INLINE vint take_bits(vint word, int shift, int bits)
{
    return vint_shift(word, shift) & vint_of_bytes((1 << bits) - 1);
}

/* One side of the words of up to a run's quads. */
INLINE void store_quads(const vint quads[RUN_QUADS], int count, int bits, uint8_t *to)
{
    vint words[RUN_QUADS] = {0};
    int low_bits = bits & ~1;
    UNROLLED
    for (int q = 0; q < RUN_QUADS; q++) {
        if (bits == 1) {
            words[0] |= vint_shift(vint_shift(quads[q], 1), -q);
        } else if (bits != 6) {
            words[q % low_bits] |=
                vint_shift(take_bits(quads[q], 0, low_bits), -(q / low_bits * low_bits));
            if (bits != low_bits)
                words[low_bits] |= vint_shift(take_bits(quads[q], low_bits, 1), -q);
        } else if (q % 4 < 3) {
            const vint *four = quads + (q & ~3);
            vint lacking =
                four[3] ^ vint_shift(four[0], 2) ^ vint_shift(four[1], 4) ^ vint_shift(four[2], 6);
            words[q / 4 * 3 + q % 4] =
                quads[q] | (vint_shift(lacking, -2 - q % 4 * 2) & vint_of_bytes(0xC0));
        }
    }
    UNROLLED
    for (int word = 0; word < bits; word++) {
        if (word < count * bits / 8)
            memcpy(to + (size_t)word * WORD_BYTES, &words[word], sizeof(vint));
    }
}

/* ---- From split blocks ---- */

INLINE void pack_quads_of(int bits, const uint8_t *from, size_t stride, size_t count,
                          uint8_t *words)
{
    ROLLED
    for (size_t first = 0; first < count; first += RUN_QUADS, words += (size_t)bits * WORD_BYTES) {
        ROLLED
        for (size_t side = 0; side < SIDES; side++) {
            const uint8_t *run = from + side * LANES * stride + first * 4;
            vint quads[RUN_QUADS];
            vint_load_rows(run, stride, quads);
            vint_load_rows(run + 16, stride, quads + 4);
            store_quads(quads, (int)MIN(count - first, RUN_QUADS), bits,
                        words + side * sizeof(vint));
        }
    }
}

static void pack_quads(int bits, const uint8_t *from, size_t stride, size_t count, uint8_t *words)
{
#define BITS_CASE(width)                                  \
    case width:                                           \
        pack_quads_of(width, from, stride, count, words); \
        break;

    switch (bits) {
        BITS_CASE(1)
        BITS_CASE(2)
        BITS_CASE(3)
        BITS_CASE(4)
        BITS_CASE(5)
        BITS_CASE(6)
        BITS_CASE(8)
    default:
        break;
    }
#undef BITS_CASE
}

/* ---- Straight from a file's blocks ---- */

/* Some bits of each code, laid out as for spread_fields in format/blocks.c. */
typedef struct {
    int offset;
    int bits; /* 0 if there is no such field. */
    int span; /* The bytes that hold neighbouring codes. */
} code_field;

typedef struct {
    size_t bytes;
    size_t scale_offset; /* Any minimum follows the scale. */
    code_field low;
    code_field high;
} file_block;

/* Quads must be asked for in order, since `words` gets the field's bytes as they are first needed.
 */
INLINE vint field_quad(code_field field, int quad, const uint8_t *block, size_t stride, vint *words)
{
    int stretch = quad * 4 / field.span;
    int shift = stretch * field.bits % 8;
    int word = (stretch * field.bits / 8 * field.span + quad * 4 % field.span) / 4;
    if (shift == 0 && word % 4 == 0)
        vint_load_rows(block + field.offset + 4 * word, stride, words + word);
    return take_bits(words[word], shift, field.bits);
}

INLINE void pack_codes(tensor_type type, file_block layout, const uint8_t *block, size_t stride,
                       uint8_t *words)
{
    block_coding coding = block_coding_of(type);
    vint low[BLOCK_MAX_VALUES / 8];
    vint high[BLOCK_MAX_VALUES / 16];
    UNROLLED
    for (int run = 0; run < coding.values / RUN_VALUES; run++) {
        vint quads[RUN_QUADS];
        UNROLLED
        for (int i = 0; i < RUN_QUADS; i++) {
            int quad = run * RUN_QUADS + i;
            quads[i] = field_quad(layout.low, quad, block, stride, low);
            if (layout.high.bits)
                quads[i] |= vint_shift(field_quad(layout.high, quad, block, stride, high),
                                       -layout.low.bits);
            if (type == TYPE_Q8_0)
                quads[i] ^= vint_of_bytes(0x80);
        }
        store_quads(quads, RUN_QUADS, coding.code_bits,
                    words + (size_t)(run * coding.code_bits) * WORD_BYTES);
    }
}

/* The groups' scales and then their minimums, as the type's splitter finds them. */
INLINE void load_groups(tensor_type type, const uint8_t *block, size_t stride,
                        vint quads[RUN_QUADS])
{
    vint words[4];
    vint_load_rows(block + (type == TYPE_Q6_K ? 192 : type == TYPE_Q3_K ? 92 : 0), stride, words);
    UNROLLED
    for (int i = 0; i < 4; i++) {
        if (type == TYPE_Q6_K) {
            quads[i] = words[i];
        } else if (type == TYPE_Q2_K) {
            quads[i] = take_bits(words[i], 0, 4);
            quads[i + 4] = take_bits(words[i], 4, 4);
        } else if (type == TYPE_Q3_K) {
            vint scales = take_bits(words[1 + i % 2], i / 2 * 4, 4) |
                          vint_shift(take_bits(words[3], 2 * i, 2), -4);
            quads[i] = (scales + vint_of_bytes(128 - 32)) ^ vint_of_bytes(128);
        } else {
            quads[i] = i % 2 == 0 ? take_bits(words[1 + i / 2], 0, 6)
                                  : take_bits(words[3], i / 2 * 4, 4) |
                                        vint_shift(take_bits(words[1 + i / 2], 6, 2), -4);
        }
    }
}

INLINE void pack_side(tensor_type type, file_block layout, const uint8_t *block, size_t stride,
                      size_t side, uint8_t *packed)
{
    block_coding coding = block_coding_of(type);
    uint8_t *scales = packed + side * LANES * 2;
    UNROLLED
    for (size_t lane = 0; lane < LANES; lane++) {
        const uint8_t *numbers = block + lane * stride + layout.scale_offset;
        if (type == TYPE_MXFP4)
            memcpy(scales + 2 * lane, &(uint16_t){mxfp4_scale(*numbers)}, 2);
        else
            memcpy(scales + 2 * lane, numbers, 2);
        if (coding.has_minimum)
            memcpy(scales + 2 * ((size_t)PANEL_ROWS + lane), numbers + 2, 2);
    }
    packed += side * sizeof(vint);
    if (coding.group_bits) {
        vint quads[RUN_QUADS] = {0};
        load_groups(type, block, stride, quads);
        store_quads(quads, (int)panel_group_quads(coding), coding.group_bits,
                    packed + panel_groups_offset(coding) * PANEL_ROWS);
    }
    pack_codes(type, layout, block, stride, packed + panel_codes_offset(coding) * PANEL_ROWS);
}

INLINE bool pack_blocks_of(tensor_type type, file_block layout, const uint8_t *from, size_t stride,
                           size_t blocks, uint8_t *panel)
{
    size_t packed_bytes = panel_block_bytes(block_coding_of(type)) * PANEL_ROWS;
    ROLLED
    for (size_t block = 0; block < blocks; block++) {
        ROLLED
        for (size_t side = 0; side < SIDES; side++)
            pack_side(type, layout, from + block * layout.bytes + side * LANES * stride, stride,
                      side, panel + block * packed_bytes);
    }
    return true;
}

static bool pack_blocks(tensor_type type, const uint8_t *from, size_t stride, size_t blocks,
                        uint8_t *panel)
{
#define PACK(name, size, scale, ...) \
    pack_blocks_of(TYPE_##name, (file_block){size, scale, __VA_ARGS__}, from, stride, blocks, panel)

    switch (type) {
    case TYPE_Q4_0:
    case TYPE_IQ4_NL:
        return PACK(Q4_0, 18, 0, .low = {2, 4, 16});
    case TYPE_Q8_0:
        return PACK(Q8_0, 34, 0, .low = {2, 8, 32});
    case TYPE_MXFP4:
        return PACK(MXFP4, 17, 0, .low = {1, 4, 16});
    case TYPE_Q2_K:
        return PACK(Q2_K, 84, 80, .low = {16, 2, 32});
    case TYPE_Q3_K:
        return PACK(Q3_K, 110, 108, .low = {32, 2, 32}, .high = {0, 1, 32});
    case TYPE_Q4_K:
        return PACK(Q4_K, 144, 0, .low = {16, 4, 32});
    case TYPE_Q5_K:
        return PACK(Q5_K, 176, 0, .low = {48, 4, 32}, .high = {16, 1, 32});
    case TYPE_Q6_K:
        return PACK(Q6_K, 210, 208, .low = {0, 4, 64}, .high = {128, 2, 32});
    default:
        return false;
    }
#undef PACK
}

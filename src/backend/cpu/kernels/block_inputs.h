/* Activations as quantised panels need them: in 8 bits, with what keeps the sums in range. */
#pragma once

#include "backend/cpu/kernels/vector.h"

/* ---- How a coding's sums are kept in range ---- */

/* Levels that need a whole byte would overflow narrow sums, so each pair of products is widened at
 * once. Even a pair would overflow, if its two activations were large and had one sign. Then the
 * second is negated and its code flipped, since (255 - code) * -value = code * value - 255 * value,
 * and the seed makes up the rest. A quad is flipped in one of four ways. */
INLINE bool is_widened(block_coding coding)
{
    return DOT_IS_NARROW && coding.offset == 128;
}

#define QUAD_FLIPS 4
typedef vint run_codes[RUN_QUADS][SIDES];
/* A chunk counts flips in these, so that they are offsets. */
#define FLIP_UNIT ((int)sizeof(run_codes))

/* Where the dot product takes signed codes, such levels go as they are. */
INLINE bool codes_are_signed(block_coding coding)
{
    return DOT_TAKES_SIGNED_CODES && coding.offset == 128;
}

/* The offset that is still in the codes when they are multiplied, and that seeds cancel. */
INLINE int seeded_offset(block_coding coding)
{
    return codes_are_signed(coding) ? 0 : coding.offset;
}

/* The quads in one sum. A narrow sum holds sixteen products of up to 16 * 127, or eight of up to
 * 32 * 127. */
INLINE int piece_quads(block_coding coding)
{
    bool large = DOT_IS_NARROW && coding.code_bits == 5 && coding.offset == 0;
    return large ? 4 : coding.group_values / 4;
}

/* With two bits or fewer, one narrow sum holds a whole block, and has one seed. */
INLINE bool sums_whole_blocks(block_coding coding)
{
    return DOT_IS_NARROW && coding.code_bits <= 2 && !coding.group_bits;
}

/* ---- Preparing activations ---- */

INLINE size_t chunk_bytes(block_coding coding)
{
    return is_widened(coding) ? sizeof(quantised_chunk) : offsetof(quantised_chunk, flips);
}

INLINE const quantised_chunk *chunk_at(block_coding coding, const quantised_chunk *chunks,
                                       size_t index)
{
    return (const void *)((const uint8_t *)chunks + index * chunk_bytes(coding));
}

/* Returns the scale. A NaN or an infinity reaches it, and so every output. */
INLINE float quantise(const float *restrict values, int count, int8_t *restrict codes)
{
    int32_t largest_bits = 0;
    ROLLED
    for (int i = 0; i < count; i++) {
        int32_t magnitude = (int32_t)(float_to_bits(values[i]) & 0x7FFFFFFF);
        largest_bits = MAX(largest_bits, magnitude);
    }
    float largest = float_from_bits((uint32_t)largest_bits);
    float inverse = largest > 1e-30f ? 127 / largest : 0;
    ROLLED
    for (int i = 0; i < count; i++)
        codes[i] = (int8_t)float_to_bits(values[i] * inverse + EXP_ROUNDER);
    return largest / 127;
}

/* In every lane, `code` times the sum of a group's values. */
INLINE vint sum_group(block_coding coding, const int8_t *values, int code)
{
    vint sums[SIDES] = {0};
    UNROLLED
    for (int at = 0; at < coding.group_values; at += 4)
        dot_add(sums, (vint[]){vint_of_bytes(code), vint_of_bytes(code)}, vint_splat(values + at));
    return sums[0];
}

/* Also finds the seeds. */
INLINE void flip_values(block_coding coding, uint32_t count, quantised_chunk *chunk)
{
    int32_t seeds[CHUNK_VALUES / 4];
    for (size_t at = 0; at < count; at += sizeof(vint)) {
        vushort pairs = (vushort)vint_load(chunk->values + at);
        vshort first = (vshort)(pairs << 8) >> 8;
        vshort second = (vshort)pairs >> 8;
        vshort flips = (first + second > 128) | (first + second < -128);
        vshort flipped = (first & 0xFF) | (vshort)((vushort)((second ^ flips) - flips) << 8);
        memcpy(chunk->values + at, &flipped, sizeof flipped);
        vint sums = pair_dot_add((vint){0}, (vint)(first + second), (vint)((vshort){0} - 128));
        sums = pair_dot_add(sums, (vint)second, (vint)(flips & 255));
        memcpy(seeds + at / 4, &sums, sizeof sums);
        vint kinds = ((vint)flips & FLIP_UNIT) | (vint_shift((vint)flips, 16) & 2 * FLIP_UNIT);
        vlane_shorts narrow = __builtin_convertvector(kinds, vlane_shorts);
        memcpy(chunk->flips + at / 4, &narrow, sizeof narrow);
    }
    size_t quads = (size_t)coding.group_values / 4;
    for (size_t group = 0; group < count / 4 / quads; group++) {
        chunk->seeds[group] = 0;
        for (size_t quad = 0; quad < quads; quad++)
            chunk->seeds[group] += seeds[group * quads + quad];
    }
}

/* What the codes are xored with. */
INLINE vint flip_mask(size_t flip)
{
    static const uint32_t masks[QUAD_FLIPS][FLIP_UNIT / 4] = {
        {0}, {0xFF00}, {0xFF000000}, {0xFF00FF00}};
    return vint_splat((const char *)masks + flip);
}

/* What the minimums are multiplied by. */
INLINE void sum_values(block_coding coding, int count, quantised_chunk *chunk)
{
    int32_t total = 0;
    for (int group = 0; group < count / coding.group_values; group++) {
        int at = group * coding.group_values;
        int32_t sum = dot_scale(sum_group(coding, chunk->values + at, 1),
                                dot_factors(vint_of_bytes(1), 0, false))[0];
        total = at & (coding.values - 1) ? total + sum : sum;
        if (coding.group_bits)
            chunk->group_sums[(group & ~3) | (group & 1) << 1 | (group & 2) >> 1] = (int16_t)sum;
        else
            chunk->run_sums[(at & -coding.values) / RUN_VALUES] = (float)total;
    }
}

INLINE void find_seeds(block_coding coding, int count, quantised_chunk *chunk)
{
    int8_t negated[CHUNK_VALUES];
    for (int i = 0; i < count; i++)
        negated[i] = (int8_t)-chunk->values[i];
    vushort seed = {0};
    for (int group = 0; group < count / coding.group_values; group++) {
        int at = group * coding.group_values;
        int first = sums_whole_blocks(coding) ? at & -coding.values : at;
        vushort sum = (vushort)sum_group(coding, negated + at, seeded_offset(coding));
        seed = at == first ? sum : seed + sum;
        chunk->seeds[first / coding.group_values] = ((vint)seed)[0];
    }
}

INLINE void prepare_blocks(block_coding coding, const float *values, uint32_t count,
                           quantised_chunk *chunk)
{
    for (int at = 0; at < (int)count; at += coding.values)
        chunk->scales[at / RUN_VALUES] =
            quantise(values + at, coding.values, chunk->values + at) * block_unit(coding);
    if (coding.has_minimum)
        sum_values(coding, (int)count, chunk);
    if (is_widened(coding))
        flip_values(coding, count, chunk);
    else if (seeded_offset(coding))
        find_seeds(coding, (int)count, chunk);
}

/* Vectors of LANES 32-bit lanes, with C's operators. An instruction set defines LANES and the two
 * DOT_ flags, includes this, defines the operations declared below, and then includes table.h.
 *
 * Every instruction set gives the same bits, so LANES may decide no order of float arithmetic. */
#pragma once

#include "backend/cpu/kernels/kernels.h"
#include "base/exp.h"

/* A panel is two vectors wide: its two sides. */
#define SIDES 2
#define PANEL_ROWS (SIDES * LANES)

typedef float vfloat __attribute__((vector_size(4 * LANES)));
typedef int32_t vint __attribute__((vector_size(4 * LANES)));
typedef uint16_t vushort __attribute__((vector_size(4 * LANES)));
typedef int16_t vshort __attribute__((vector_size(4 * LANES)));
typedef uint16_t vlane_shorts __attribute__((vector_size(2 * LANES)));
typedef uint32_t vbits __attribute__((vector_size(4 * LANES)));

INLINE vfloat vfloat_load(const float *from)
{
    vfloat vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

INLINE void vfloat_store(float *to, vfloat vector)
{
    memcpy(to, &vector, sizeof vector);
}

INLINE vint vint_load(const void *from)
{
    vint vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

INLINE vfloat vfloat_splat(float value)
{
    return value - (vfloat){0};
}

/* The same four bytes in every lane. */
INLINE vint vint_splat(const void *from)
{
    int32_t value;
    memcpy(&value, from, sizeof value);
    return value + (vint){0};
}

INLINE vint vint_of_bytes(int byte)
{
    return (vint)((uint32_t)byte * 0x01010101U + (vbits){0});
}

/* Right for a positive count, left for a negative one, filling with zeros. */
INLINE vint vint_shift(vint vector, int count)
{
    return (vint)(count >= 0 ? (vbits)vector >> count : (vbits)vector << -count);
}

/* One byte of each lane, with its sign. */
INLINE vint vint_signed_byte(vint word, int byte)
{
    return vint_shift(word, 8 * byte - 24) >> 24;
}

INLINE vfloat vfloat_of(vint vector)
{
    return __builtin_convertvector(vector, vfloat);
}

/* `mask` is the result of a comparison. */
INLINE vfloat vfloat_select(vint mask, vfloat if_true, vfloat if_false)
{
    return (vfloat)((mask & (vint)if_true) | (~mask & (vint)if_false));
}

/* A sum along a row is first this many sums, each of every so-manyth element... */
#define SUM_LANES 16
#define SUM_VECTORS (SUM_LANES / LANES)

/* ...which are then folded in halves. */
INLINE float lanes_sum(const vfloat vectors[SUM_VECTORS])
{
    float sums[SUM_LANES];
    memcpy(sums, vectors, sizeof sums);
    UNROLLED
    for (int half = SUM_LANES / 2; half > 0; half /= 2) {
        UNROLLED
        for (int lane = 0; lane < half; lane++)
            sums[lane] += sums[lane + half];
    }
    return sums[0];
}

/* a * b + c, rounded once. */
INLINE vfloat vfloat_fma(vfloat a, vfloat b, vfloat c);
INLINE vfloat vfloat_max(vfloat a, vfloat b);
INLINE vfloat vfloat_load_f16(const uint8_t *from);
INLINE vfloat vfloat_load_bf16(const uint8_t *from);
INLINE vint vint_load_i8(const uint8_t *from);
/* Transposes 16 bytes of as many rows as there are lanes: a lane of words[i] is its row's word i.
 */
INLINE void vint_load_rows(const uint8_t *from, size_t stride, vint words[4]);

/* Each byte, below 16, is replaced by that entry of the table. */
INLINE vint vint_look_up(const uint8_t table[16], vint indexes);
/* Adds to each lane the dot product of two pairs of signed 16-bit integers. */
INLINE vint pair_dot_add(vint sums, vint a, vint b);

/* Adds to each lane of both sides the dot product of four codes and four signed values. The codes
 * are unsigned unless DOT_TAKES_SIGNED_CODES. With DOT_IS_NARROW, a lane is kept as two 16-bit
 * sums. They may wrap on the way, but each pair of products and each finished sum must be in range.
 */
INLINE void dot_add(vint sums[SIDES], const vint codes[SIDES], vint values);
/* Each lane's finished sum times a factor, as a 32-bit integer. */
INLINE vint dot_scale(vint sums, vint factors);
/* The factors that are one byte of each lane, which is below 128 unless it `is_signed`. */
INLINE vint dot_factors(vint word, int byte, bool is_signed);

/* An instruction set defines those two only if its sums are narrow. */
#if !DOT_IS_NARROW
INLINE vint dot_scale(vint sums, vint factors)
{
    return sums * factors;
}

INLINE vint dot_factors(vint word, int byte, bool is_signed)
{
    (void)is_signed;
    return vint_signed_byte(word, byte);
}
#endif

/* exp_f32 in each lane. */
INLINE vfloat vfloat_exp(vfloat x)
{
    static const float terms[] = {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f};
    vfloat bounded = vfloat_select(x > EXP_HIGHEST, vfloat_splat(EXP_HIGHEST), x);
    vfloat shifted = vfloat_fma(bounded, vfloat_splat(EXP_LOG2_E), vfloat_splat(EXP_ROUNDER));
    vfloat n = shifted - EXP_ROUNDER;
    vfloat r = vfloat_fma(n, vfloat_splat(-EXP_LN2_HIGH), bounded);
    r = vfloat_fma(n, vfloat_splat(-EXP_LN2_LOW), r);
    vfloat sum = vfloat_splat(1.0f / 720);
    UNROLLED
    for (size_t i = 0; i < COUNT_OF(terms); i++)
        sum = vfloat_fma(sum, r, vfloat_splat(terms[i]));
    vfloat result = sum * (vfloat)(((vbits)shifted + 127) << 23);
    return vfloat_select(x < EXP_LOWEST, (vfloat){0}, result);
}

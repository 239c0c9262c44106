/* The kernels for AVX-512 with BW and VNNI. Only this folder is compiled with those. */
#include <immintrin.h>

#define LANES 16
#define DOT_IS_NARROW false
#define DOT_TAKES_SIGNED_CODES false
#include "backend/cpu/kernels/vector.h"

INLINE vfloat vfloat_fma(vfloat a, vfloat b, vfloat c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vfloat vfloat_max(vfloat a, vfloat b)
{
    return _mm512_max_ps(a, b);
}

INLINE vfloat vfloat_load_f16(const uint8_t *from)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from));
}

INLINE vfloat vfloat_load_bf16(const uint8_t *from)
{
    __m512i widened = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)from));
    return (vfloat)vint_shift((vint)widened, -16);
}

INLINE vint vint_load_i8(const uint8_t *from)
{
    return (vint)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)from));
}

INLINE void vint_load_rows(const uint8_t *from, size_t stride, vint words[4])
{
    __m512i rows[4];
    UNROLLED
    for (size_t i = 0; i < 4; i++, from += stride) {
        __m512i row = _mm512_castsi128_si512(_mm_loadu_si128((const void *)from));
        row = _mm512_inserti32x4(row, _mm_loadu_si128((const void *)(from + 4 * stride)), 1);
        row = _mm512_inserti32x4(row, _mm_loadu_si128((const void *)(from + 8 * stride)), 2);
        rows[i] = _mm512_inserti32x4(row, _mm_loadu_si128((const void *)(from + 12 * stride)), 3);
    }
    __m512i low[2] = {_mm512_unpacklo_epi32(rows[0], rows[1]),
                      _mm512_unpacklo_epi32(rows[2], rows[3])};
    __m512i high[2] = {_mm512_unpackhi_epi32(rows[0], rows[1]),
                       _mm512_unpackhi_epi32(rows[2], rows[3])};
    words[0] = (vint)_mm512_unpacklo_epi64(low[0], low[1]);
    words[1] = (vint)_mm512_unpackhi_epi64(low[0], low[1]);
    words[2] = (vint)_mm512_unpacklo_epi64(high[0], high[1]);
    words[3] = (vint)_mm512_unpackhi_epi64(high[0], high[1]);
}

INLINE vint vint_look_up(const uint8_t table[16], vint indexes)
{
    __m512i repeated = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table));
    return (vint)_mm512_shuffle_epi8(repeated, (__m512i)indexes);
}

INLINE vint pair_dot_add(vint sums, vint a, vint b)
{
    return sums + (vint)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}

INLINE void dot_add(vint sums[SIDES], const vint codes[SIDES], vint values)
{
    UNROLLED
    for (int side = 0; side < SIDES; side++)
        sums[side] =
            (vint)_mm512_dpbusd_epi32((__m512i)sums[side], (__m512i)codes[side], (__m512i)values);
}

#include "backend/cpu/kernels/table.h"

const cpu_kernels avx512_kernels = KERNEL_TABLE;

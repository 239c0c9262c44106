/* The operations that AVX2 and AVX-VNNI have alike. */
#pragma once

#include <immintrin.h>

#define LANES 8
#include "backend/cpu/kernels/vector.h"

INLINE vfloat vfloat_fma(vfloat a, vfloat b, vfloat c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vfloat vfloat_max(vfloat a, vfloat b)
{
    return _mm256_max_ps(a, b);
}

INLINE vfloat vfloat_load_f16(const uint8_t *from)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from));
}

INLINE vfloat vfloat_load_bf16(const uint8_t *from)
{
    return (vfloat)vint_shift((vint)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from)),
                              -16);
}

INLINE vint vint_load_i8(const uint8_t *from)
{
    return (vint)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)from));
}

INLINE void vint_load_rows(const uint8_t *from, size_t stride, vint words[4])
{
    __m256i rows[4];
    UNROLLED
    for (size_t i = 0; i < 4; i++)
        rows[i] = _mm256_loadu2_m128i((const void *)(from + (i + 4) * stride),
                                      (const void *)(from + i * stride));
    __m256i low[2] = {_mm256_unpacklo_epi32(rows[0], rows[1]),
                      _mm256_unpacklo_epi32(rows[2], rows[3])};
    __m256i high[2] = {_mm256_unpackhi_epi32(rows[0], rows[1]),
                       _mm256_unpackhi_epi32(rows[2], rows[3])};
    words[0] = (vint)_mm256_unpacklo_epi64(low[0], low[1]);
    words[1] = (vint)_mm256_unpackhi_epi64(low[0], low[1]);
    words[2] = (vint)_mm256_unpacklo_epi64(high[0], high[1]);
    words[3] = (vint)_mm256_unpackhi_epi64(high[0], high[1]);
}

INLINE vint vint_look_up(const uint8_t table[16], vint indexes)
{
    __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));
    return (vint)_mm256_shuffle_epi8(twice, (__m256i)indexes);
}

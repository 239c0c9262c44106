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

INLINE vint vint_look_up(const uint8_t table[16], vint indexes)
{
    __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));
    return (vint)_mm256_shuffle_epi8(twice, (__m256i)indexes);
}

/* AVX-VNNI's two dot products in AVX2's instructions, with the same results. */
#pragma once

#include <immintrin.h>

static inline __m256i emulated_dpwssd(__m256i sums, __m256i a, __m256i b)
{
    return _mm256_add_epi32(sums, _mm256_madd_epi16(a, b));
}

static inline __m256i emulated_dpbusd(__m256i sums, __m256i codes, __m256i values)
{
    sums = emulated_dpwssd(sums, _mm256_srli_epi16(codes, 8), _mm256_srai_epi16(values, 8));
    return emulated_dpwssd(sums, _mm256_srli_epi16(_mm256_slli_epi16(codes, 8), 8),
                           _mm256_srai_epi16(_mm256_slli_epi16(values, 8), 8));
}

#undef _mm256_dpwssd_avx_epi32
#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpwssd_avx_epi32 emulated_dpwssd
#define _mm256_dpbusd_avx_epi32 emulated_dpbusd

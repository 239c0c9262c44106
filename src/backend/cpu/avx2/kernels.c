/* The kernels for AVX2 with FMA and F16C. Only this folder is compiled with those. */
#include <immintrin.h>

#define LANES 8
#define DOT_IS_NARROW true
#define DOT_TAKES_SIGNED_CODES false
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

INLINE vfloat vfloat_load_i8(const uint8_t *from)
{
    return vfloat_of((vint)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)from)));
}

INLINE vint vint_look_up(const uint8_t table[16], vint indexes)
{
    __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));
    return (vint)_mm256_shuffle_epi8(twice, (__m256i)indexes);
}

/* Stops the compiler regrouping a chain of sums into a tree, which needs more registers than there
 * are. It also fixes the order of the instructions. */
INLINE __m256i pin(__m256i vector)
{
    __asm__ volatile("" : "+x"(vector));
    return vector;
}

INLINE vint pair_dot_add(vint sums, vint a, vint b)
{
    return (vint)pin((__m256i)(sums + (vint)_mm256_madd_epi16((__m256i)a, (__m256i)b)));
}

/* Both products and then both sums: on Zen 3 that is faster than taking turns. */
INLINE void dot_add(vint sums[SIDES], const vint codes[SIDES], vint values)
{
    __m256i left = pin(_mm256_maddubs_epi16((__m256i)codes[0], (__m256i)values));
    __m256i right = pin(_mm256_maddubs_epi16((__m256i)codes[1], (__m256i)values));
    sums[0] = (vint)pin(_mm256_add_epi16((__m256i)sums[0], left));
    sums[1] = (vint)pin(_mm256_add_epi16((__m256i)sums[1], right));
}

INLINE vint dot_scale(vint sums, vint factors)
{
    return (vint)_mm256_madd_epi16((__m256i)sums, (__m256i)factors);
}

INLINE vint dot_factors(vint word, int byte)
{
    vint picks = (vint){0, 4, 8, 12, 0, 4, 8, 12} * 0x01010101 + vint_of_bytes(byte);
    return (vint)_mm256_srai_epi16(_mm256_shuffle_epi8((__m256i)word, (__m256i)picks), 8);
}

#include "backend/cpu/kernels/table.h"

const cpu_kernels avx2_kernels = KERNEL_TABLE;

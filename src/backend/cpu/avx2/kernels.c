/* The kernels for AVX2 with FMA and F16C. Only this folder is compiled with those. */
#define DOT_IS_NARROW true
#define DOT_TAKES_SIGNED_CODES false
#include "backend/cpu/avx2/vectors.h"

/* Stops the compiler regrouping a chain of sums into a tree, which needs more registers than there
 * are. It also fixes the order of the instructions. */
INLINE __m256i pin(__m256i vector)
{
    __asm__ volatile("" : : "x"(vector));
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

INLINE vint dot_factors(vint word, int byte, bool is_signed)
{
    vint picks = (vint){0, 4, 8, 12, 0, 4, 8, 12} * 0x01010101 + vint_of_bytes(byte);
    if (!is_signed) /* A pick with its top bit set gives zero. */
        return (vint)_mm256_shuffle_epi8((__m256i)word, (__m256i)((vbits)picks | 0x80008000));
    return (vint)_mm256_srai_epi16(_mm256_shuffle_epi8((__m256i)word, (__m256i)picks), 8);
}

#include "backend/cpu/kernels/table.h"

const cpu_kernels avx2_kernels = KERNEL_TABLE;

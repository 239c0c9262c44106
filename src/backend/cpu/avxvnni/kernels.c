/* The kernels for AVX2 with AVX-VNNI's dot products. Only this folder is compiled with those. */
#define DOT_IS_NARROW false
#define DOT_TAKES_SIGNED_CODES false
#include "backend/cpu/avx2/vectors.h"

INLINE vint pair_dot_add(vint sums, vint a, vint b)
{
    return (vint)_mm256_dpwssd_avx_epi32((__m256i)sums, (__m256i)a, (__m256i)b);
}

INLINE void dot_add(vint sums[SIDES], const vint codes[SIDES], vint values)
{
    UNROLLED
    for (int side = 0; side < SIDES; side++)
        sums[side] = (vint)_mm256_dpbusd_avx_epi32((__m256i)sums[side], (__m256i)codes[side],
                                                   (__m256i)values);
}

#include "backend/cpu/kernels/table.h"

const cpu_kernels avxvnni_kernels = KERNEL_TABLE;

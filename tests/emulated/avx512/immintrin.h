/* Stands in for the compiler's header, so that the AVX-512 kernels run on any x86-64 CPU. SIMDe
 * emulates the intrinsics, but for three conversions that it lacks. */
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#include <simde/x86/avx512.h>

#include "format/half.h"

/* SIMDe 0.7.4 gives this alias the wrong arguments. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

/* SIMDe's rounds twice. */
static inline __m512 fused_multiply_add(__m512 a, __m512 b, __m512 c)
{
    for (int i = 0; i < 16; i++)
        c[i] = __builtin_fmaf(a[i], b[i], c[i]);
    return c;
}

#undef _mm512_fmadd_ps
#define _mm512_fmadd_ps fused_multiply_add

#define DEFINE_WIDENING(name, result, from, source, to, convert) \
    static inline result name(source narrow)                     \
    {                                                            \
        from inputs[16];                                         \
        to outputs[16];                                          \
        memcpy(inputs, &narrow, sizeof inputs);                  \
        for (int i = 0; i < 16; i++)                             \
            outputs[i] = convert(inputs[i]);                     \
        result wide;                                             \
        memcpy(&wide, outputs, sizeof wide);                     \
        return wide;                                             \
    }

#ifndef _mm512_cvtph_ps
DEFINE_WIDENING(_mm512_cvtph_ps, __m512, uint16_t, __m256i, float, float_from_half)
#endif
#ifndef _mm512_cvtepu16_epi32
DEFINE_WIDENING(_mm512_cvtepu16_epi32, __m512i, uint16_t, __m256i, int32_t, (int32_t))
#endif
#ifndef _mm512_cvtepi8_epi32
DEFINE_WIDENING(_mm512_cvtepi8_epi32, __m512i, int8_t, __m128i, int32_t, (int32_t))
#endif

/* baton's own exponential. The C library's differs between versions and between its scalar and
 * vector forms, which would make a result depend on where in a batch it fell.
 *
 * exp(x) = 2^n * exp(r), with n = round(x / ln 2) and a Taylor polynomial in r. The vector
 * kernels use the same constants. */
#pragma once

#include <math.h>

#include "base/numeric.h"

#define EXP_LOWEST (-87.0f)
#define EXP_HIGHEST 88.0f
#define EXP_LOG2_E 1.44269504f
#define EXP_LN2_HIGH 0.693359375f /* Few enough bits that n times this is exact. */
#define EXP_LN2_LOW (-2.12194440e-4f)
#define EXP_ROUNDER 12582912.0f /* 1.5 * 2^23: adding it leaves an integer in the low bits. */

/* Within 3e-7 of the true value, relatively. 0 below EXP_LOWEST, and level above EXP_HIGHEST.
 * It has no branches, so loops over it vectorise. */
static inline float exp_f32(float x)
{
    float bounded = x > EXP_HIGHEST ? EXP_HIGHEST : x;
    float shifted = bounded * EXP_LOG2_E + EXP_ROUNDER;
    float n = shifted - EXP_ROUNDER;
    float r = bounded - n * EXP_LN2_HIGH - n * EXP_LN2_LOW;
    float sum = 1.0f / 720;
    sum = sum * r + 1.0f / 120;
    sum = sum * r + 1.0f / 24;
    sum = sum * r + 1.0f / 6;
    sum = sum * r + 0.5f;
    sum = sum * r + 1.0f;
    sum = sum * r + 1.0f;
    float result = sum * float_from_bits((float_to_bits(shifted) + 127) << 23);
    return x < EXP_LOWEST ? 0.0f : result;
}

/* log(1 + exp(x)), by the series of atanh, since the C library's logarithm varies. */
static inline float softplus_f32(float x)
{
    float small = exp_f32(-fabsf(x));
    float ratio = small / (2 + small);
    float sum = 0;
    for (int power = 15; power > 0; power -= 2)
        sum = sum * ratio * ratio + 1 / (float)power;
    return (x > 0 ? x : 0) + 2 * ratio * sum;
}

/* The kernels that work along one row. */
#pragma once

#include <math.h>

#include "backend/cpu/kernels/vector.h"

/* The mean of the values, or of their squares. */
INLINE float mean_of(bool squares, const float *input, uint32_t count)
{
    vfloat sums[SUM_VECTORS] = {0};
    size_t whole = count / SUM_LANES * SUM_LANES;
    for (size_t at = 0; at < whole; at += SUM_LANES) {
        UNROLLED
        for (size_t part = 0; part < SUM_VECTORS; part++) {
            vfloat values = vfloat_load(input + at + part * LANES);
            sums[part] = squares ? vfloat_fma(values, values, sums[part]) : values + sums[part];
        }
    }
    float sum = lanes_sum(sums);
    for (size_t at = whole; at < count; at++)
        sum += squares ? input[at] * input[at] : input[at];
    return sum / (float)count;
}

static float dot_floats(const float *a, const float *b, size_t count)
{
    vfloat sums[SUM_VECTORS] = {0};
    size_t whole = count / SUM_LANES * SUM_LANES;
    for (size_t at = 0; at < whole; at += SUM_LANES) {
        UNROLLED
        for (size_t part = 0; part < SUM_VECTORS; part++)
            sums[part] = vfloat_fma(vfloat_load(a + at + part * LANES),
                                    vfloat_load(b + at + part * LANES), sums[part]);
    }
    float sum = lanes_sum(sums);
    for (size_t at = whole; at < count; at++)
        sum += a[at] * b[at];
    return sum;
}

static void normalise(const loaded_norm *norm, const float *input, uint32_t count, float *output)
{
    const float *gain = norm->gain;
    const float *bias = norm->bias;
    if (norm->kind == NORM_LAYER) {
        float mean = mean_of(false, input, count);
        for (size_t at = 0; at < count; at++)
            output[at] = input[at] - mean;
        input = output;
    }
    float scale = 1 / sqrtf(mean_of(true, input, count) + norm->epsilon);
    for (size_t at = 0; at < count; at++)
        output[at] = gain ? input[at] * scale * gain[at] : input[at] * scale;
    for (size_t at = 0; bias && at < count; at++)
        output[at] += bias[at];
}

/* x * sigmoid(slope) */
INLINE vfloat vfloat_damp(vfloat x, vfloat slope)
{
    return x / (1 + vfloat_exp(-slope));
}

/* Within 3e-7 of the true value. */
INLINE vfloat vfloat_tanh(vfloat x)
{
    return 1 - 2 / (1 + vfloat_exp(x + x));
}

/* The tail of the normal distribution is Abramowitz and Stegun's 7.1.26, good to 1e-7. */
INLINE vfloat vfloat_gelu(vfloat x)
{
    static const float terms[] = {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f};
    vfloat distance = vfloat_select(x < 0, -x, x) * (float)M_SQRT1_2;
    vfloat t = 1 / vfloat_fma(distance, vfloat_splat(0.3275911f), vfloat_splat(1));
    vfloat sum = vfloat_splat(1.061405429f);
    UNROLLED
    for (size_t i = 0; i < COUNT_OF(terms); i++)
        sum = vfloat_fma(sum, t, vfloat_splat(terms[i]));
    vfloat tail = 0.5f * t * sum * vfloat_exp(-distance * distance);
    return x * vfloat_select(x < 0, tail, 1 - tail);
}

INLINE vfloat vfloat_at_most(vfloat x, float limit)
{
    return vfloat_select(x > limit, vfloat_splat(limit), x);
}

INLINE vfloat vfloat_activate(activation function, vfloat x)
{
    switch (function.kind) {
    case ACTIVATION_NONE:
        break;
    case ACTIVATION_SILU:
        return vfloat_damp(x, x);
    case ACTIVATION_GELU:
        return vfloat_gelu(x);
    case ACTIVATION_GELU_TANH:
        return vfloat_damp(x,
                           (float)(2 * GELU_TANH_SLOPE) * x * (1 + (float)GELU_TANH_CUBE * x * x));
    case ACTIVATION_RELU:
        return vfloat_select(x < 0, (vfloat){0}, x);
    case ACTIVATION_RELU_SQUARED:
        return vfloat_select(x < 0, (vfloat){0}, x * x);
    case ACTIVATION_TANH:
        return vfloat_tanh(x);
    case ACTIVATION_SIGMOID:
        return vfloat_damp(vfloat_splat(1), x);
    case ACTIVATION_SOFT_CAP:
        return function.limit * vfloat_tanh(x * (1 / function.limit));
    case ACTIVATION_SITU:
        return vfloat_damp(function.limit * vfloat_tanh(x * (1 / function.limit)), x);
    case ACTIVATION_CLAMPED_SWISH:
        x = vfloat_at_most(x, function.limit);
        return vfloat_damp(x, (float)CLAMPED_SWISH_SLOPE * x);
    case ACTIVATION_CLAMPED_SILU:
        x = vfloat_at_most(x, function.limit);
        return vfloat_damp(x, x);
    }
    return x;
}

static void activate(activation function, float *values, size_t count)
{
    for (size_t at = 0; function.kind != ACTIVATION_NONE && at < count; at += LANES)
        vfloat_store(values + at, vfloat_activate(function, vfloat_load(values + at)));
}

static void gate_values(activation function, const float *gates, float *values, size_t count)
{
    for (size_t at = 0; at < count; at += LANES) {
        vfloat value = vfloat_load(values + at);
        if (function.kind == ACTIVATION_CLAMPED_SWISH)
            value = 1 - vfloat_at_most(-vfloat_at_most(value, function.limit), function.limit);
        if (function.kind == ACTIVATION_CLAMPED_SILU)
            value = -vfloat_at_most(-vfloat_at_most(value, function.limit), function.limit);
        vfloat_store(values + at, vfloat_activate(function, vfloat_load(gates + at)) * value);
    }
}

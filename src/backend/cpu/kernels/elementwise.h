/* The kernels that work along one row. */
#pragma once

#include <math.h>

#include "backend/cpu/kernels/vector.h"

static void normalise(const float *input, const float *gain, float epsilon, uint32_t count,
                      float *output)
{
    vfloat left = {0};
    vfloat right = {0};
    size_t whole = count / PANEL_ROWS * PANEL_ROWS;
    for (size_t at = 0; at < whole; at += PANEL_ROWS) {
        left = vfloat_fma(vfloat_load(input + at), vfloat_load(input + at), left);
        right = vfloat_fma(vfloat_load(input + at + LANES), vfloat_load(input + at + LANES), right);
    }
    float squares = vfloat_sum(left + right);
    for (size_t at = whole; at < count; at++)
        squares += input[at] * input[at];
    float scale = 1 / sqrtf(squares / (float)count + epsilon);
    for (size_t at = 0; at < count; at++)
        output[at] = input[at] * scale * gain[at];
}

static void gate_values(const float *gates, float *values, size_t count)
{
    for (size_t at = 0; at < count; at += LANES) {
        vfloat gate = vfloat_load(gates + at);
        vfloat_store(values + at, gate / (1 + vfloat_exp(-gate)) * vfloat_load(values + at));
    }
}

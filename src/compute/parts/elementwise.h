/* What ops do to a row before or after their own work: norms and activations. */
#pragma once

#include "compute/parts/weight.h"

typedef enum {
    NORM_NONE,
    NORM_RMS,   /* x / sqrt(mean(x * x) + epsilon) * gain + bias */
    NORM_LAYER, /* The same, of x - mean(x). */
} norm_kind;

typedef struct {
    norm_kind kind;
    float epsilon;
    const weight *gain; /* Either may be NULL. */
    const weight *bias;
} row_norm;

#define GELU_TANH_SLOPE 0.7978845608028654 /* sqrt(2 / pi) */
#define GELU_TANH_CUBE 0.044715
#define CLAMPED_SWISH_SLOPE 1.702

typedef enum {
    ACTIVATION_NONE,
    ACTIVATION_SILU,
    ACTIVATION_GELU,      /* x * (1 + erf(x / sqrt(2))) / 2 */
    ACTIVATION_GELU_TANH, /* x * (1 + tanh(SLOPE * (x + CUBE * x^3))) / 2 */
    ACTIVATION_RELU,
    ACTIVATION_TANH,
    ACTIVATION_SIGMOID,
    ACTIVATION_SOFT_CAP, /* limit * tanh(x / limit) */
    /* y * sigmoid(SLOPE * y), where y = min(x, limit). What it gates is first clamped to within
     * the limit of zero, and then raised by one. */
    ACTIVATION_CLAMPED_SWISH,
    /* silu(min(x, limit)). What it gates is first clamped to within the limit of zero. */
    ACTIVATION_CLAMPED_SILU,
    ACTIVATION_SITU, /* limit * tanh(x / limit) * sigmoid(x) */
    ACTIVATION_RELU_SQUARED,
} activation_kind;

typedef struct {
    activation_kind kind;
    float limit;
} activation;

/* A limit of 0 is none. */
static inline activation soft_cap(float limit)
{
    return (activation){limit != 0 ? ACTIVATION_SOFT_CAP : ACTIVATION_NONE, limit};
}

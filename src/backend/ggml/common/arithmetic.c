#include "backend/ggml/common/arithmetic.h"

#include <math.h>

#include "backend/ggml/common/low_rank.h"
#include "backend/ggml/common/versions.h"

#define FUSED_SWISH_LIMIT 7 /* Fused with a product, CUDA's uses this whatever it is given. */

static bool norms_equal(row_norm a, row_norm b)
{
    return a.kind == b.kind && a.epsilon == b.epsilon && a.gain == b.gain && a.bias == b.bias;
}

node *normalised(translation *self, row_norm norm, node *input)
{
    if (norm.kind == NORM_NONE)
        return input;
    if (input == self->last_norm.input && norms_equal(norm, self->last_norm.norm))
        return self->last_norm.output;
    node *output = norm.kind == NORM_RMS
                       ? ggml_rms_norm(self->context, input, norm.epsilon)
                       : ggml_norm(self->context, view_settle(self, input), norm.epsilon);
    if (norm.gain)
        output = ggml_mul(self->context, output, weights_floats(self->weights, norm.gain));
    if (norm.bias)
        output = ggml_add(self->context, output, weights_floats(self->weights, norm.bias));
    self->last_norm.norm = norm;
    self->last_norm.input = input;
    return self->last_norm.output = output;
}

node *activated(struct ggml_context *context, activation function, node *x)
{
    switch (function.kind) {
    case ACTIVATION_NONE:
        break;
    case ACTIVATION_SILU:
        return ggml_silu(context, x);
    case ACTIVATION_GELU:
        return ggml_gelu_erf(context, x);
    case ACTIVATION_GELU_TANH:
        return ggml_gelu(context, x);
    case ACTIVATION_RELU:
        return ggml_relu(context, x);
    case ACTIVATION_RELU_SQUARED:
        return ggml_sqr(context, ggml_relu(context, x));
    case ACTIVATION_TANH:
        return ggml_tanh(context, x);
    case ACTIVATION_SIGMOID:
        return ggml_sigmoid(context, x);
    case ACTIVATION_SOFT_CAP:
        x = ggml_tanh(context, ggml_scale(context, x, 1 / function.limit));
        return ggml_scale(context, x, function.limit);
    case ACTIVATION_SITU:
        return ggml_mul(context, activated(context, soft_cap(function.limit), x),
                        ggml_sigmoid(context, x));
    case ACTIVATION_CLAMPED_SWISH:
        x = ggml_scale(context, x, (float)CLAMPED_SWISH_SLOPE);
        x = ggml_clamp(context, x, -INFINITY, (float)CLAMPED_SWISH_SLOPE * function.limit);
        return ggml_scale(context, ggml_silu(context, x), (float)(1 / CLAMPED_SWISH_SLOPE));
    case ACTIVATION_CLAMPED_SILU:
        return ggml_silu(context,
                         ggml_clamp(context, ggml_cont(context, x), -INFINITY, function.limit));
    }
    return x;
}

node *gate_applied(struct ggml_context *context, activation function, node *gate, node *up)
{
    switch (function.kind) {
    case ACTIVATION_SILU:
        return ggml_swiglu_split(context, gate, up);
    case ACTIVATION_GELU:
        return ggml_geglu_erf_split(context, gate, up);
    case ACTIVATION_GELU_TANH:
        return ggml_geglu_split(context, gate, up);
    case ACTIVATION_RELU:
        return ggml_reglu_split(context, gate, up);
    case ACTIVATION_CLAMPED_SWISH:
        if (function.limit == FUSED_SWISH_LIMIT)
            return ggml_swiglu_oai(context, gate, up, (float)CLAMPED_SWISH_SLOPE, function.limit);
        up = ggml_clamp(context, up, -function.limit, function.limit);
        return ggml_mul(context, activated(context, function, gate),
                        ggml_scale_bias(context, up, 1, 1));
    case ACTIVATION_CLAMPED_SILU:
        return ggml_swiglu_split(context, ggml_clamp(context, gate, -INFINITY, function.limit),
                                 ggml_clamp(context, up, -function.limit, function.limit));
    default:
        return ggml_mul(context, activated(context, function, gate), up);
    }
}

node *product(translation *self, const weight *matrix, const weight *bias, node *input)
{
    node *output = ggml_mul_mat(self->context, weights_matrices(self->weights, matrix, 1), input);
    if (matrix->scale != 0)
        output = ggml_scale(self->context, with_float_sums(output), matrix->scale);
    output = terms_added(self, matrix, input, output);
    return bias ? ggml_add(self->context, output, weights_floats(self->weights, bias)) : output;
}

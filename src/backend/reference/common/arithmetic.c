#include "backend/reference/common/arithmetic.h"

#include <math.h>
#include <string.h>

void reference_normalise(reference *self, row_norm norm, const float *input, float *output,
                         uint32_t width)
{
    if (norm.kind == NORM_NONE) {
        memmove(output, input, width * sizeof *output);
        return;
    }
    double mean = 0;
    for (uint32_t i = 0; norm.kind == NORM_LAYER && i < width; i++)
        mean += (double)input[i] / width;
    double squares = 0;
    for (uint32_t i = 0; i < width; i++)
        squares += (input[i] - mean) * (input[i] - mean);
    double scale = 1 / sqrt(squares / width + norm.epsilon);
    if (norm.gain)
        weight_decode(norm.gain, 0, self->weights);
    for (uint32_t i = 0; i < width; i++)
        output[i] = (float)((input[i] - mean) * scale * (norm.gain ? self->weights[i] : 1));
    if (norm.bias)
        weight_decode(norm.bias, 0, self->weights);
    for (uint32_t i = 0; norm.bias && i < width; i++)
        output[i] += self->weights[i];
}

double reference_activate(activation function, double x)
{
    switch (function.kind) {
    case ACTIVATION_NONE:
        break;
    case ACTIVATION_SILU:
        return x / (1 + exp(-x));
    case ACTIVATION_GELU:
        return x * (1 + erf(x * M_SQRT1_2)) / 2;
    case ACTIVATION_GELU_TANH:
        return x * (1 + tanh(GELU_TANH_SLOPE * (x + GELU_TANH_CUBE * x * x * x))) / 2;
    case ACTIVATION_RELU:
        return x < 0 ? 0 : x;
    case ACTIVATION_RELU_SQUARED:
        return x < 0 ? 0 : x * x;
    case ACTIVATION_TANH:
        return tanh(x);
    case ACTIVATION_SIGMOID:
        return 1 / (1 + exp(-x));
    case ACTIVATION_SOFT_CAP:
        return function.limit * tanh(x / function.limit);
    case ACTIVATION_SITU:
        return function.limit * tanh(x / function.limit) / (1 + exp(-x));
    case ACTIVATION_CLAMPED_SWISH:
        x = x > function.limit ? function.limit : x;
        return x / (1 + exp(-CLAMPED_SWISH_SLOPE * x));
    case ACTIVATION_CLAMPED_SILU:
        x = x > function.limit ? function.limit : x;
        return x / (1 + exp(-x));
    }
    return x;
}

double reference_gate(activation function, double gate, double value)
{
    if (function.kind == ACTIVATION_CLAMPED_SWISH || function.kind == ACTIVATION_CLAMPED_SILU)
        value = fabs(value) > function.limit ? copysign(function.limit, value) : value;
    if (function.kind == ACTIVATION_CLAMPED_SWISH)
        value += 1;
    return reference_activate(function, gate) * value;
}

void reference_matrix_terms(reference *self, const weight *matrix, uint32_t row, double *terms)
{
    const adapter_mix *mix = &self->rows[row].span->adapters;
    memset(terms, 0, matrix->rows * sizeof *terms);
    for (const baton_adapter_use *use = mix->items; use < mix->items + mix->count; use++) {
        low_rank term = weight_term(matrix, TERM_OF_MATRIX, use->id);
        float reduced[LOW_RANK_MAX];
        for (uint32_t i = 0; i < term.down.rows; i++) {
            weight_decode(&term.down, i, self->weights);
            reduced[i] = (float)dot_product(self->weights, self->normed, matrix->columns);
        }
        for (uint32_t i = 0; i < term.up.rows; i++) {
            float up[LOW_RANK_MAX];
            weight_decode(&term.up, i, up);
            terms[i] += dot_product(up, reduced, term.down.rows) * term.scale * use->scale;
        }
    }
}

double reference_multiply(reference *self, matrix_choice by, const float *input, uint32_t output)
{
    const weight *matrix = &by.matrices[by.index];
    weight_decode(matrix, output, self->weights);
    if (matrix->run_type != matrix->type) {
        type_encode(matrix->run_type, self->weights, self->encoded, matrix->columns);
        type_decode(matrix->run_type, self->encoded, self->weights, matrix->columns);
    }
    double sum = dot_product(self->weights, input, matrix->columns);
    if (!by.biases)
        return sum;
    weight_decode(by.biases, by.index, self->weights);
    return sum + self->weights[output];
}

void reference_multiply_gated(reference *self, matrix_choice gate, matrix_choice up,
                              activation function, float up_cap, float *output)
{
    for (uint32_t i = 0; i < up.matrices->rows; i++) {
        double value =
            reference_activate(soft_cap(up_cap), reference_multiply(self, up, self->normed, i));
        output[i] =
            (float)(gate.matrices
                        ? reference_gate(function, reference_multiply(self, gate, self->normed, i),
                                         value)
                        : reference_activate(function, value));
    }
}

void reference_read_input(reference *self, row_norm norm, value_id input, uint32_t row)
{
    reference_normalise(self, norm, value_row(self, input, row), self->normed,
                        self->options.tower->value_widths[input]);
}

double reference_stream_score(reference *self, const stream_scores *scores, uint32_t row,
                              size_t part, size_t index)
{
    weight_decode(scores->scales, 0, self->weights);
    double score = (double)value_row(self, scores->value, row)[index] * self->weights[part];
    weight_decode(scores->biases, 0, self->weights);
    return score + self->weights[index];
}

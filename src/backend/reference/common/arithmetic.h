/* The arithmetic that several ops have, as it is defined. */
#pragma once

#include <math.h>

#include "backend/reference/common/workspace.h"

/* `output` may be `input`. */
void reference_normalise(reference *self, row_norm norm, const float *input, float *output,
                         uint32_t width);
/* Leaves the row in self->normed. */
void reference_read_input(reference *self, row_norm norm, value_id input, uint32_t row);
double reference_activate(activation function, double x);
/* function(gate) . value */
double reference_gate(activation function, double gate, double value);

/* What the row's adapters add to each output of matrix * self->normed. */
void reference_matrix_terms(reference *self, const weight *matrix, uint32_t row, double *terms);

/* With its part's scale, and its bias. */
double reference_stream_score(reference *self, const stream_scores *scores, uint32_t row,
                              size_t part, size_t index);

/* One of an array of matrices, and the same row of its biases. */
typedef struct {
    const weight *matrices;
    const weight *biases;
    uint32_t index;
} matrix_choice;

/* One output of matrix * input + bias. */
double reference_multiply(reference *self, matrix_choice by, const float *input, uint32_t output);
/* output = function(gate * self->normed) . soft_cap(up * self->normed), or with no gate, the
 * function of the latter. */
void reference_multiply_gated(reference *self, matrix_choice gate, matrix_choice up,
                              activation function, float up_cap, float *output);

/* A scale of 0 is none. */
static inline double scaled(double value, float scale)
{
    return scale != 0 ? value * scale : value;
}

static inline double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static inline double dot_product(const float *a, const float *b, size_t size)
{
    double sum = 0;
    for (size_t i = 0; i < size; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

/* Takes one head of an OP_COMPRESS through a span. The backend brings the arithmetic. */
#pragma once

#include "backend/host/recurrence.h"

/* Takes one position into the mean. Its scores are its gates plus the biases. */
typedef void mean_adder(running_mean *mean, const float *inputs, const float *scores);

/* The op's values start at the span's first row. */
typedef struct {
    const compress_op *op;
    mean_adder *add;
    const float *biases; /* Row after row, or NULL. */
    const float *input;
    const float *gates;
    size_t input_stride; /* In floats, of the gates too. */
    float *output;
    size_t output_stride;
    size_t width; /* Of the output. */
} compress_rows;

void compress_span(const compress_rows *rows, const step_span *span, recurrent_part part,
                   size_t head);

/* A short causal convolution of each channel over a sequence's positions. */
#pragma once

#include "compute/parts/declaration.h"

#define CONVOLVE_MAX_TAPS 16

/* With x = input . input_gate, which is zero before position 0:
 *
 *     output = activation(the sum of filter[t] . x[t positions ago] + bias) . output_gate * scale
 *
 * The last taps - 1 rows of x wait in the tower's recurrent group. All the values but
 * `row_filters` are as wide, and the output may be any of those. */
typedef struct {
    value_id input;
    value_id output;
    uint32_t taps;         /* From 2 to CONVOLVE_MAX_TAPS. */
    const weight *filters; /* A row for each tap, the oldest first... */
    bool newest_first;     /* ...unless this is set. */
    const weight *bias;    /* May be NULL. */
    activation activation;
    bool gates_input;
    value_id input_gate;
    bool gates_output;
    value_id output_gate;
    bool adds_input; /* The sum has x itself as one more term. */
    /* If not 0, the channels are this many equal heads, and `row_filters` has a number for each
     * head and tap, the newest first, that the row adds to the filters of that head. */
    uint32_t heads;
    value_id row_filters;
    float scale;     /* 0 for none. */
    bool accumulate; /* Add to the output. */
} convolve_op;

/* The state has room for a whole number of strips of channels, so that each can be a task. */
#define CONVOLVE_STRIP 128

/* The row of `filters` for the input of `age` positions ago. */
static inline size_t convolve_filter_row(const convolve_op *convolve, size_t age)
{
    return convolve->newest_first ? age : convolve->taps - 1 - age;
}

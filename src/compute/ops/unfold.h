/* Gathering what a convolution's kernel covers, so that the convolution is one product. */
#pragma once

#include "compute/parts/declaration.h"

#define UNFOLD_TAPS 3

/* `channels` neighbouring columns of a value, in the row that is `shift` rows later. */
typedef struct {
    value_id value;
    uint32_t first_column;
    int32_t shift;
} unfold_tap;

/* output[channel * UNFOLD_TAPS + i] = tap i's channel, or 0 where its row is outside the span,
 * which is a whole input. No tap reads the output. */
typedef struct {
    unfold_tap taps[UNFOLD_TAPS];
    uint32_t channels;
    value_id output;
} unfold_op;

static inline bool unfold_tap_is_inside(unfold_tap tap, const step_row *place)
{
    int64_t position = (int64_t)place->position + tap.shift;
    return position >= 0 && position < place->span->rows;
}

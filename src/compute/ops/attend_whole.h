/* Two-way attention, as encoders have it. */
#pragma once

#include "compute/parts/attention.h"
#include "compute/parts/declaration.h"

/* Each row attends to the rows of its span, which is a whole input. Nothing is stored. */
typedef struct {
    value_id query;
    value_id key;
    value_id value;
    value_id output;
    uint32_t heads;
    uint32_t kv_heads; /* These three are as in attend_op. */
    uint32_t key_size;
    uint32_t value_size;
    float scale; /* Multiplies the scores. */
    position_bias bias;
    const rope *rope;    /* May be NULL. It turns `query` and `key` where they are. */
    uint32_t window;     /* The farthest that a row sees, either way; 0 for no limit. */
    row_norm query_norm; /* Of each head, where it is, before it is turned. */
    row_norm key_norm;
    row_norm value_norm;
} attend_whole_op;

/* The positions that a row attends to. */
static inline position_range attend_whole_range(uint32_t window, const step_row *place)
{
    uint32_t after = place->span->rows - 1 - place->position;
    if (window == 0)
        return (position_range){0, place->span->rows};
    return (position_range){place->position - MIN(place->position, window),
                            place->position + 1 + MIN(after, window)};
}

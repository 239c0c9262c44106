/* Limiting the length of each head of a row. */
#pragma once

#include "compute/parts/declaration.h"

#define CLIP_EPSILON 1e-6f

/* In place, for each head: x = x . scales, and then
 *
 *     x *= min(1, limit / (length(x) + EPSILON)) * clip_growth(position)
 */
typedef struct {
    value_id value;
    uint32_t heads;
    const weight *scales; /* A row for each head. May be NULL. */
    float limit;
    float growth; /* 0 for none. */
    uint32_t growth_start;
} clip_op;

/* 1 + growth * log(positions so far / growth_start), once there are that many. */
float clip_growth(const clip_op *clip, uint32_t position);

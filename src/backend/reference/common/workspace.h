/* What the reference backend's ops share. reference.c owns it. */
#pragma once

#include "backend/host/page_store.h"
#include "base/arena.h"

typedef struct {
    host_backend host;
    backend_options options;
    arena memory;
    float *values[TOWER_MAX_VALUES];
    step_row *rows;
    /* Each as long as the widest value or matrix. */
    float *normed;
    float *weights;
    float *hidden;
    float *cosines;
    float *sines;
    double *sums;
    uint8_t *encoded;
    float *delta_scratch;
} reference;

static inline float *value_row(const reference *self, value_id value, uint32_t row)
{
    return self->values[value] + (size_t)row * self->options.tower->value_widths[value];
}

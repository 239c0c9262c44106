/* What the reference backend's ops share. reference.c owns it. */
#pragma once

#include "backend/host/page_store.h"
#include "base/arena.h"

typedef struct {
    host_backend host;
    backend_options options;
    arena memory;
    float *values[TOWER_MAX_VALUES];
    const step *work; /* NULL in the head. */
    uint32_t layer;
    step_row *rows;
    /* Each as long as the widest value or matrix. */
    float *normed;
    float *weights;
    float *hidden;
    float *cosines;
    float *sines;
    double *sums;
    double *terms[2]; /* What adapters add to an op's products. */
    uint8_t *encoded;
    float *scratch; /* The running op's. */
} reference;

/* Each file in ops/ defines one, as reference_NAME. Any function may be NULL. */
typedef struct {
    /* Is called for every row before any runs. */
    void (*prepare_row)(reference *self, const op *current, uint32_t row);
    void (*run_row)(reference *self, const op *current, uint32_t row);
    void (*run_span)(reference *self, const op *current, const step_span *span, uint32_t first_row);
    size_t (*scratch_floats)(const tower *model, const op *current);
} reference_op;

static inline float *value_row(const reference *self, value_id value, uint32_t row)
{
    return self->values[value] + (size_t)row * self->options.tower->value_widths[value];
}

static inline size_t reference_state(const reference *self, const op *current)
{
    return tower_state_number(self->options.tower, self->layer, current);
}

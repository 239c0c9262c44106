/* The adapters' terms of a range of layers' matrices, packed as kernels/low_rank.h reads them.
 * Read-only once loaded. */
#pragma once

#include "backend/cpu/common/weights.h"

typedef struct {
    uint32_t ranks; /* Padded to RANK_STEP. 0 if the adapter has no term here. */
    tensor_type type;
    float scale;
    uint32_t step_bytes;  /* Of RANK_STEP ranks of `down`. */
    uint32_t panel_bytes; /* Of `up`. */
    uint8_t *down;
    uint8_t *up;
} packed_term;

typedef struct {
    const weight *matrix;
    uint32_t mix_ranks; /* The most that any mix has, added up. */
    packed_term *by_adapter;
} matrix_terms;

typedef struct {
    matrix_terms *items; /* Ordered by `matrix`. */
    size_t count;
    uint32_t adapters;
    uint32_t panel_rows;
    packed_term *terms;
    uint8_t *memory;
    size_t bytes;
} term_set;

/* For the matrices of a loaded set. Start from {0}, and free it whatever happened. */
bool term_set_load(term_set *set, const weight_set *weights, uint32_t panel_rows,
                   const backend_options *options, baton_error *error);
void term_set_free(term_set *set);

/* NULL if no adapter has a term for it. */
const matrix_terms *term_set_find(const term_set *set, const weight *matrix);

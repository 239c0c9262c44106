/* The weights of a range of layers, in the form that the kernels read: matrices as panels, and
 * vectors as floats. Read-only once loaded. */
#pragma once

#include "backend/cpu/kernels/kernels.h"
#include "base/threads/thread_pool.h"

typedef struct streamed_stack streamed_stack;

typedef struct {
    const weight *source;
    uint32_t count; /* `source` is an array of matrices, whose panels follow each other. */
    bool is_matrix;
    uint32_t loop; /* Matrices with the same one are multiplied in one loop, one after another. */
    size_t panel_bytes;
    uint8_t *bytes; /* NULL for a matrix that is streamed, or is in place and packed at each use. */
    streamed_stack *streamed; /* Set before loading, for an array that expert_cache.h holds. */
} loaded_weight;

typedef struct {
    loaded_weight *items; /* Ordered by `source`. */
    size_t count;
    size_t capacity;
    uint32_t loops;
    uint8_t *memory;
    size_t bytes;
} weight_set;

/* Start from {0}, add each op, load once, and free whatever happened. An embedding table is not
 * loaded: its few rows a step are read where they lie. */
bool weight_set_add(weight_set *set, const op *user);
/* It is left unfinished once `*abandon` is set, which may be NULL. */
bool weight_set_load(weight_set *set, const cpu_kernels *kernels, bool in_place,
                     const thread_pool *readers, const atomic_bool *abandon, baton_error *error);
void weight_set_free(weight_set *set);

/* Both give NULL for NULL. Floats are row after row, and then a whole panel's worth of zeros. */
const loaded_weight *weight_set_matrix(const weight_set *set, const weight *source);
const float *weight_set_vector(const weight_set *set, const weight *source);

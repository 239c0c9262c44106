/* The weights on a device, and the constants that are derived from ops. Each is declared when a
 * translation first asks for it, so every kind of step must be translated before they are
 * allocated. */
#pragma once

#include "backend/ggml/common/resident.h"
#include "compute/ops/project.h"

#define MAX_WEIGHT_HOMES 4

typedef void constant_writer(const void *subject, uint32_t number, float *values);

typedef struct {
    constant_writer *write; /* NULL for matrices: `subject` is then an array of `number`. */
    const void *subject;
    uint32_t number;
    const weight
        *below[PROJECT_MAX_PARTS - 1]; /* Matrices whose rows follow those of a lone one. */
    node *tensor;
    float largest; /* The largest magnitude in a constant, once it is loaded. */
} device_weight;

typedef struct {
    ggml_backend_dev_t device;
    /* The device's usual memory is the last. The others repack the matrices that they accept. */
    resident_set homes[MAX_WEIGHT_HOMES];
    uint32_t home_count;
    struct ggml_context *trials;
    device_weight *items;
    size_t count;
    size_t capacity;
    size_t next; /* Where a search starts, since translations ask in the same order. */
    /* A matrix whose type this ggml lacks. Floats stand in for it, and nothing may be loaded. */
    const weight *unknown;
} device_weights;

/* Close them even when this fails. */
bool weights_open(device_weights *set, ggml_backend_dev_t device, size_t most);
void weights_close(device_weights *set);

/* Without their scales. */
node *weights_matrices(device_weights *set, const weight *matrices, uint32_t count);
/* One matrix with the rows of these parts' matrices, which have one type. */
node *weights_joined(device_weights *set, const projection *parts, uint32_t count);
/* As weights_matrices, for one product of them all, each with its own input, which no repacking
 * home has. */
node *weights_batch(device_weights *set, const weight *matrices, uint32_t count);
/* A row of one float for each, or NULL if none has a scale. */
node *weights_scales(device_weights *set, const weight *matrices, uint32_t count);
/* NULL for NULL. */
node *weights_floats(device_weights *set, const weight *source);
/* The largest magnitude among those floats, or NaN. It is 0 until they are loaded. */
float weights_largest(device_weights *set, const weight *source);
/* The floats that `write` gives for this subject and number. */
node *weights_constant(device_weights *set, constant_writer *write, const void *subject,
                       uint32_t number, size_t columns, size_t rows);

uint64_t weights_bytes(const device_weights *set);
bool weights_allocate(device_weights *set);
bool weights_load(device_weights *set, uint32_t threads, baton_error *error);

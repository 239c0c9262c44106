/* Moves pages between a device's pools and the host. A page has a few KiB in each layer's tensors,
 * and a transfer costs as much as some hundreds of KiB. But equal tensors lie equally far apart, so
 * one strided transfer takes a run of pages from all of them. */
#pragma once

#include "backend/ggml/common/state.h"

typedef struct {
    const page_part *part;
    size_t offset; /* In an exported page. */
} stack_member;

/* Parts of one group and shape, at even distances in one buffer. */
typedef struct {
    const stack_member *members;
    size_t count;
    size_t distance;
    node *bytes; /* From the first's start to the last's end. */
} part_stack;

/* Start from {0}. */
typedef struct {
    ggml_backend_dev_t device;
    struct ggml_context *context;
    stack_member *members;
    part_stack *stacks;
    size_t stack_count;
    ggml_backend_buffer_t staging; /* Taken at the first transfer. */
} page_mover;

/* The state has been allocated. False when memory runs out. Close it even then. */
bool page_mover_open(page_mover *self, ggml_backend_dev_t device, const device_state *state);
void page_mover_close(page_mover *self);
/* As a backend's `transfer_pages`. Gives the number of transfers that it took. */
size_t pages_move(page_mover *self, const page_transfer *list, size_t count);

/* Puts a graph's nodes in the order that its device wants, and gives them memory. All graphs share
 * one buffer, since only one runs at a time.
 *
 * A backend's optimiser, and its say in how long tensors live, can only be reached through ggml's
 * scheduler. So one is asked to allocate each graph, but never to run it. */
#pragma once

#include "backend/ggml/common/graph.h"

/* Start from {0}. */
typedef struct {
    ggml_backend_t streams[2]; /* The device's, and then the CPU's, which a scheduler must have. */
    int stream_count;
    ggml_backend_sched_t scheduler;
    size_t capacity; /* The scheduler's, in tensors. */
} graph_allocator;

/* It borrows the stream. False if ggml has no CPU device. Close it even then. */
bool allocator_open(graph_allocator *self, ggml_backend_t stream);
void allocator_close(graph_allocator *self);

/* False when memory runs out. Either way, `moved` tells that the earlier graphs have lost theirs.
 */
bool allocator_place(graph_allocator *self, graph *built, bool *moved);
size_t allocator_bytes(const graph_allocator *self);

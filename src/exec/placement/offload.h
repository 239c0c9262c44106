/* Which layers go to which of this machine's GPUs, and which stay on the CPU. Pure arithmetic.
 *
 * A GPU is so much the faster that it gets all that it can hold, from the first layer on, and the
 * head before any layer. Several are filled in turn, each to the same share of its memory. */
#pragma once

#include "exec/hosts/gpu_query.h"
#include "exec/placement/placement.h"

#define OFFLOAD_CPU UINT32_MAX
#define OFFLOAD_ANY UINT32_MAX

typedef struct {
    const char *name;
    const part_needs *parts;
    double memory_bytes;
    double process_bytes; /* What its driver takes for each stage after the first. */
    uint32_t most_layers; /* Or OFFLOAD_ANY. */
    bool is_shared;       /* Its memory is the host's. */
} offload_target;

typedef struct {
    const backend_options *whole; /* Its limits size the pools, which a GPU takes at once. */
    uint32_t asked_pages;         /* In the limits that the parts were assessed with. */
    offload_target targets[MAX_DEVICES];
    uint32_t target_count;
    uint32_t most_layers; /* On them all, or OFFLOAD_ANY. */
    double host_bytes;
} offload_request;

/* What the targets have left once they hold the weights of all that they can run, and those
 * layers' part of `pools`. It is negative if that is too much. */
double offload_spare_bytes(const offload_request *request, step_limits pools);
/* Sets the count, each stage's layers, bytes and reason, and whether the CPU's stages fit. `owners`
 * gets each stage's target, or OFFLOAD_CPU. */
void offload_make(const offload_request *request, placement *layout, uint32_t *owners);

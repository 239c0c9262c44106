/* Which layers go to which of this machine's GPUs, and which stay on the CPU. Pure arithmetic.
 *
 * A GPU is so much the faster that it gets all that it can hold, from the first layer on, and the
 * head before any layer. Several are filled in turn, each to the same share of its memory.
 *
 * A token reads all of a layer's other weights, but few of its experts. So experts get only the
 * room that is left once no more layers fit without them, and those of a stage's last layers first.
 */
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
    double most_bytes;    /* Of weights and KV, whatever its memory. */
    bool is_shared;       /* Its memory is the host's. */
} offload_target;

typedef struct {
    /* Its limits size the pools, which a GPU takes at once. Its CPU experts stay there, and its
     * memory limit is on the targets and the CPU together. */
    const backend_options *whole;
    uint32_t asked_pages; /* In the limits that the parts were assessed with. */
    offload_target targets[MAX_DEVICES];
    uint32_t target_count;
    uint32_t most_layers; /* On them all, or OFFLOAD_ANY. */
    double host_bytes;
} offload_request;

/* What each stage on the target needs beside its weights and KV. */
double offload_work_bytes(const offload_request *request, const offload_target *target);
/* What the targets have left once they hold the weights of all that they can run, and those
 * layers' part of `pools`. It is negative if that is too much. */
double offload_spare_bytes(const offload_request *request, step_limits pools);
/* Sets the count, each stage's layers, experts, bytes and reason, and whether the CPU's stages fit.
 * `owners` gets each stage's target, or OFFLOAD_CPU. */
void offload_make(const offload_request *request, placement *layout, uint32_t *owners);

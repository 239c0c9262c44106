/* The ggml module's devices, and what each would need for each part of a model. ggml may abort even
 * while it lists them, so a worker finds that out, and the front end only reads its answer. */
#pragma once

#include "exec/hosts/device_choice.h"
#include "exec/hosts/worker_link.h"

#define MAX_DEVICES 32

typedef struct {
    char build[BUILD_NAME_BYTES];     /* First, so that any build can read it. */
    char model_path[WIRE_PATH_BYTES]; /* Empty to ask only for the list. */
    device_choice choice;             /* Only the devices that it admits look at the model. */
    step_limits limits;               /* With the least pool that may be chosen... */
    uint32_t most_pages;              /* ...and the largest. */
    wire_model reading;
} device_question;

/* Layers that cannot be parted are one part, which has the number of their last; the others of them
 * need nothing. The head is the part after the last layer. */
typedef struct {
    device_needs needs;    /* With the question's limits. */
    uint32_t most_pages;   /* A device may limit the size of one tensor. */
    double work_per_page;  /* For each beyond the limits'. */
    char lack[192];        /* Why the device cannot run it, or empty. */
    uint64_t expert_bytes; /* Of its weights, those that go when the CPU has its experts. */
    bool lacks_experts;    /* The device runs it only without them, and `needs` has none. */
} part_needs;

/* Start from {0}. */
typedef struct {
    uint32_t count;
    uint32_t part_count; /* For each device. */
    device_facts devices[MAX_DEVICES];
    part_needs *parts;
} gpu_query;

static inline const part_needs *gpu_query_parts(const gpu_query *self, uint32_t device)
{
    return self->parts + (size_t)device * self->part_count;
}

void gpu_query_free(gpu_query *self);

/* A question that is out. One thread owns it, and it must not move. Start from {0}. */
typedef struct {
    worker_link worker; /* Its process's id is 0 when none is out. */
    uint32_t part_count;
    bool repeats_warnings; /* They say why a GPU is not listed. */
} pending_gpu_query;

/* `part_count` is the model's layers and one, or 0 with no model. Stop it either way. */
bool gpu_query_start(pending_gpu_query *self, const device_question *question, uint32_t part_count,
                     baton_error *error);
/* Never waits. True once it is over, and has then replaced `found`, or emptied it and set `error`.
 */
bool gpu_query_advance(pending_gpu_query *self, gpu_query *found, baton_error *error);
void gpu_query_stop(pending_gpu_query *self);
/* All of that, and the waiting. */
bool gpu_query_run(gpu_query *found, const device_question *question, uint32_t part_count,
                   baton_error *error);

/* The worker's side: reads a question from the socket, and answers it. */
bool gpu_query_serve(int descriptor, baton_error *error);

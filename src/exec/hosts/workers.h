/* Starts stages as children of this process, each a baton-worker, joined by sockets that have no
 * name. Nothing listens, and MPI has no part in it. */
#pragma once

#include "base/os/child_process.h"
#include "exec/transport/ring_shape.h"
#include "exec/transport/shared_logits.h"

#define WORKER_PROGRAM "baton-worker"

/* The descriptors that a worker starts with. */
enum {
    WORKER_FRONT = CHILD_FIRST_DESCRIPTOR, /* For the first stage, or for a question. */
    WORKER_RING_IN,                        /* These two unless it is alone. */
    WORKER_RING_OUT,
    WORKER_LOGITS,  /* If there is one. */
    WORKER_GATHERS, /* The memory of shared_gather.h, if any stage has several ranks. */
    WORKER_DESCRIPTORS = WORKER_GATHERS + 1 - WORKER_FRONT,
};

/* The exit status of a stage that ends only because another has. */
#define WORKER_EXIT_ABANDONED 3

/* Runs "baton-worker ARGUMENTS" with these descriptors. `arguments` has at most four, then NULL. */
bool worker_start(child *process, const char *const *arguments, const int *descriptors, int count,
                  baton_error *error);
/* Says how it has ended, with the last that it wrote. That is where ggml gives its cause. */
void worker_explain(const child *process, baton_error *error);
/* For one that has reported a failure itself: adds what ggml has warned of, if anything. */
void worker_quote_ggml(child *process, baton_error *error);
/* Puts ggml's warnings into our own log. */
void worker_repeat_ggml(child *process);

/* Returns the descriptor that leads to the first stage, or -1. Close the processes either way. */
int workers_start(child *processes, const ring_shape *shape, const shared_logits *logits,
                  baton_error *error);
/* Once the ring has broken, waits a moment for the one that broke it. NULL if none did. */
const child *workers_find_culprit(child *processes, uint32_t count);

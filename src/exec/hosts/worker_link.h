/* A worker that is no stage: it answers each message with one message. One thread owns the link,
 * which must not move, and must outlive the worker. Start from {0}. */
#pragma once

#include "base/os/child_process.h"
#include "exec/transport/wire.h"

typedef struct {
    child process; /* Its id is 0 when there is none. */
    stage_link link;
    channel peer;
    message_pool pool;
    double patience_ms;
} worker_link;

/* Runs "baton-worker COMMAND". Stop it either way. */
bool worker_link_start(worker_link *self, const char *command, baton_error *error);
/* Queues a copy of the body. The worker counts as hung once it has been silent for so long. */
bool worker_link_ask(worker_link *self, message_kind kind, const void *body, size_t size,
                     double patience_ms, baton_error *error);
/* Never waits. `*answer` is NULL until it has come, and is then the caller's to release to `pool`.
 * False when the worker has ended, hung or reported a fault. */
bool worker_link_poll(worker_link *self, message **answer, baton_error *error);
/* Waits a short while, or until there is something to do. */
void worker_link_wait(const worker_link *self);
/* Kills the worker. Release its answers first. */
void worker_link_stop(worker_link *self);

/* ---- The worker's side ---- */

/* NULL, with an error, to report a fault. */
typedef message *worker_answerer(void *context, const message *question, message_pool *pool,
                                 baton_error *error);
/* Answers until the front end leaves, which is a success. */
bool worker_link_serve(int descriptor, worker_answerer *answer, void *context, baton_error *error);
/* Whether the question has this size, and starts with this build's name. */
bool worker_link_check_build(const message *question, size_t size, baton_error *error);

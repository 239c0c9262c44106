/* What the engine's lock guards: the scheduler, the counters, and through them the requests.
 *
 * The only way to an engine_state is state_lock, so a function that takes one holds the lock, and
 * one that takes an engine_lock does not. Nobody holds it for slow work, such as running a step or
 * sampling. So callers submit, cancel and ask for the status without waiting for the model. */
#pragma once

#include <pthread.h>

#include "exec/executor.h"
#include "sched/scheduler.h"

typedef struct engine_lock engine_lock;

typedef struct {
    scheduler sched;
    struct tenant *tenants;
    uint32_t held_requests;          /* Submitted, and not yet released. */
    uint32_t open_requests;          /* Of those, the ones without their last event. */
    pthread_cond_t request_returned; /* See request_borrow. */
    double gather_until_ms; /* No step is planned before this, unless the slots are full; or 0. */
    double service_ms;      /* A running mean of the time from admission to completion. */
    double stop_by_ms;      /* When a loop that is to end stops saving pages; or else INFINITY. */
    /* Only `draining`, `disk_ready` and the totals are kept up to date. */
    baton_engine_status status;

    /* What the loop tells the other threads. */
    executor_status executor;
    bool layers_moved;       /* They are not on the devices that they opened on. */
    baton_error file_fault;  /* Its status is BATON_OK until a mapped file changes. */
    double awaited_since_ms; /* Since when no step in flight has finished; or else INFINITY. */
    double failing_until_ms; /* Ahead for a while after a failed step, unless another succeeds. */
    double compute_ms;
} engine_state;

engine_lock *state_open(const scheduler_options *sizes, baton_error *error);
/* No other thread may be left. Takes NULL. */
void state_close(engine_lock *lock);

/* The result is the same each time, and may be used until state_unlock. */
engine_state *state_lock(engine_lock *lock);
void state_unlock(engine_state *state);
/* Lets go of the lock until the condition is signalled. */
void state_wait(engine_state *state, pthread_cond_t *condition);

/* False while the executor is down, and for good once a file has changed. */
bool state_allows_requests(const engine_state *state, baton_error *error);

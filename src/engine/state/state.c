#include "engine/state/state.h"

#include <math.h>
#include <stdlib.h>

struct engine_lock {
    engine_state state; /* First, so that it leads back to the mutex. */
    pthread_mutex_t mutex;
};

engine_lock *state_open(const scheduler_options *sizes, baton_error *error)
{
    engine_lock *lock = calloc(1, sizeof *lock);
    if (lock) {
        pthread_mutex_init(&lock->mutex, NULL);
        pthread_cond_init(&lock->state.request_returned, NULL);
        lock->state.stop_by_ms = lock->state.awaited_since_ms = INFINITY;
        if (scheduler_init(&lock->state.sched, sizes))
            return lock;
    }
    state_close(lock);
    error_no_memory(error);
    return NULL;
}

void state_close(engine_lock *lock)
{
    if (!lock)
        return;
    scheduler_free(&lock->state.sched);
    pthread_cond_destroy(&lock->state.request_returned);
    pthread_mutex_destroy(&lock->mutex);
    free(lock);
}

engine_state *state_lock(engine_lock *lock)
{
    pthread_mutex_lock(&lock->mutex);
    return &lock->state;
}

void state_unlock(engine_state *state)
{
    pthread_mutex_unlock(&((engine_lock *)state)->mutex);
}

void state_wait(engine_state *state, pthread_cond_t *condition)
{
    pthread_cond_wait(condition, &((engine_lock *)state)->mutex);
}

bool state_allows_requests(const engine_state *state, baton_error *error)
{
    if (state->file_fault.status != BATON_OK)
        return error_set(error, BATON_ERROR_UNAVAILABLE, "The model cannot run: %s",
                         state->file_fault.message);
    return state->executor.state != EXECUTOR_DOWN ||
           error_set(error, BATON_ERROR_UNAVAILABLE,
                     "The model cannot run until its stages return: %s",
                     state->executor.cause.message);
}

#include "engine/loop/recovery.h"

#include "base/clock.h"
#include "base/log.h"
#include "engine/request/request.h"

/* A request that brings a stage down, as by filling its memory, must not do so for ever. */
#define MAX_LOSSES 5
/* A balancer sends nothing to an unhealthy engine, so it cannot wait for a step to succeed. */
#define FAILING_MS 10000

void recovery_refuse_requests(engine_state *state)
{
    baton_error error;
    while (state->sched.first && !state_allows_requests(state, &error))
        request_fail(state, state->sched.first->owner, &error);
}

void recovery_watch_files(const engine_config *config, engine_lock *lock, engine_state *state)
{
    if (!state->sched.first)
        return;
    baton_error cause;
    state_unlock(state);
    bool intact = config_check_files(config, &cause);
    state = state_lock(lock);
    if (intact)
        return;
    log_line(LOG_ERROR, "%s", cause.message);
    state->file_fault = cause;
    recovery_refuse_requests(state);
}

void baton_catch_bus_errors(void)
{
    map_guard_install();
}

void recovery_fail_step(engine_state *state, const plan *batch, const baton_error *cause)
{
    log_line(LOG_ERROR, "a step failed: %s", cause->message);
    state->failing_until_ms = clock_ms() + FAILING_MS;
    baton_error error;
    error_fill(&error, BATON_ERROR_INTERNAL, NULL, "The model could not run: %s", cause->message);
    for (uint32_t span = 0; span < batch->work->count.spans; span++) {
        const sequence *seq = scheduler_span_owner(&state->sched, batch, span);
        if (seq)
            request_fail(state, request_of(seq), &error);
    }
}

void recovery_fail_unserved(engine_state *state, const plan *batch, const sequence_set *unserved,
                            const baton_error *cause)
{
    baton_error error;
    error_fill(&error, BATON_ERROR_UNAVAILABLE, NULL, "The model could not run: %s",
               cause->message);
    for (uint32_t span = 0; span < batch->work->count.spans; span++) {
        const sequence *seq = scheduler_span_owner(&state->sched, batch, span);
        if (!seq || !sequence_set_has(unserved, step_spans(batch->work)[span].sequence))
            continue;
        log_line(LOG_ERROR, "a request failed: %s", cause->message);
        request_fail(state, request_of(seq), &error);
    }
}

void recovery_count_loss(engine_state *state, uint64_t number, const baton_error *cause)
{
    const scheduler *sched = &state->sched;
    baton_error error;
    error_fill(&error, BATON_ERROR_UNAVAILABLE, NULL,
               "The model's stages were lost %d times before this request got any further: %s",
               MAX_LOSSES, cause->message);
    for (uint32_t i = 0; i < sched->running_count;) {
        const job *item = sched->running[i++]->parent;
        baton_request *request = item->owner;
        if (item->paused || request->last_loss == number)
            continue;
        request->last_loss = number;
        if (++request->losses >= MAX_LOSSES) {
            request_fail(state, request, &error);
            i = 0; /* It has left the list. */
        }
    }
}

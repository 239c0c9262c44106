#include "engine/loop/recovery.h"

#include "base/log.h"
#include "engine/engine.h"

/* A request that brings a stage down, as by filling its memory, must not do so for ever. */
#define MAX_LOSSES 5

bool recovery_allows_requests(const baton_engine *engine, baton_error *error)
{
    if (engine->file_fault.status != BATON_OK)
        return error_set(error, BATON_ERROR_UNAVAILABLE, "The model cannot run: %s",
                         engine->file_fault.message);
    return engine->runner_status.state != EXECUTOR_DOWN ||
           error_set(error, BATON_ERROR_UNAVAILABLE,
                     "The model cannot run until its stages return: %s",
                     engine->runner_status.cause.message);
}

static void requests_refuse(baton_engine *engine)
{
    baton_error error;
    while (engine->sched.first && !recovery_allows_requests(engine, &error))
        request_fail(engine->sched.first->owner, &error);
}

void recovery_watch(baton_engine *engine)
{
    if (!engine->runner->status)
        return;
    engine->runner->status(engine->runner, &engine->runner_status);
    engine->sched.options.lanes = engine->runner_status.lanes;
    requests_refuse(engine);
}

bool recovery_check_files(const baton_engine *engine, baton_error *error)
{
    return mapped_files_check(engine->source->files, error) &&
           (!engine->sight.source || mapped_files_check(engine->sight.source->files, error));
}

void recovery_watch_files(baton_engine *engine)
{
    if (!engine->sched.first)
        return;
    baton_error cause;
    pthread_mutex_unlock(&engine->lock);
    bool intact = recovery_check_files(engine, &cause);
    pthread_mutex_lock(&engine->lock);
    if (intact)
        return;
    log_line(LOG_ERROR, "%s", cause.message);
    engine->file_fault = cause;
    requests_refuse(engine);
}

void baton_catch_bus_errors(void)
{
    map_guard_install();
}

void recovery_count_loss(baton_engine *engine, const baton_error *cause)
{
    const scheduler *sched = &engine->sched;
    baton_error error;
    error_fill(&error, BATON_ERROR_UNAVAILABLE, NULL,
               "The model's stages were lost %d times before this request got any further: %s",
               MAX_LOSSES, cause->message);
    engine->losses++;
    for (uint32_t i = 0; i < sched->running_count;) {
        const job *item = sched->running[i++]->parent;
        baton_request *request = item->owner;
        if (item->paused || request->last_loss == engine->losses)
            continue;
        request->last_loss = engine->losses;
        if (++request->losses >= MAX_LOSSES) {
            request_fail(request, &error);
            i = 0; /* It has left the list. */
        }
    }
}

/* The engine's thread: admit, plan, run, commit. It holds the lock unless it says otherwise. */
#include <math.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/numeric.h"
#include "engine/engine.h"

/* Memory that is wanted again at once is not worth giving back. */
#define DISCARD_AFTER_MS 1000
/* A balancer sends nothing to an unhealthy engine, so it cannot wait for a step to succeed. */
#define FAILING_MS 10000
#define LAST_SAVES_MS 10000

static void admissions_announce(baton_engine *engine, double now_ms)
{
    scheduler *sched = &engine->sched;
    for (uint32_t i = 0; i < sched->running_count;) {
        const job *work = sched->running[i++]->parent;
        baton_request *request = work->owner;
        if (request->times && request->times[work->spec.number].started_ms == 0)
            request->times[work->spec.number].started_ms = now_ms;
        if (request->admitted)
            continue;
        request->admitted = true;
        request->admitted_ms = now_ms;
        for (; work; work = work->then)
            engine->status.prompt_tokens += work->spec.prompt_count;
        if (!request_emit(request, &(baton_event){.kind = BATON_EVENT_ADMITTED}))
            i = 0; /* It has failed, and left the list. */
    }
}

void engine_admit(baton_engine *engine, double now_ms)
{
    do {
        scheduler_admit(&engine->sched, now_ms);
        disk_tier_notify(engine);
        admissions_announce(engine, now_ms);
    } while (engine->sched.may_admit);
}

static void request_time_out(baton_request *request)
{
    const scheduler *sched = &request->engine->sched;
    const job_spec *spec = &request->work->spec;
    baton_error error;
    error_fill(&error, BATON_ERROR_BUSY, NULL,
               "Timed out after %g s waiting for %s: requested %u tokens of the KV token budget, "
               "active %u, capacity %u; %u of %u slots are busy. Try again later.",
               request->engine->options.admission_timeout_ms / 1000,
               request->work->session_ahead > 0 ? "the session's earlier request" : "admission",
               budget_reservation(sched->options.budget, spec->prompt_count, spec->max_tokens, 1),
               scheduler_reserved(sched), sched->options.budget, sched->running_count,
               sched->options.slots);
    request_fail(request, &error);
}

/* Fails the requests that have been queued too long, and returns when the next will have been. */
static double queue_expire(baton_engine *engine, double now_ms)
{
    for (job *item = engine->sched.first, *next; item && engine->sched.queued_count; item = next) {
        baton_request *request = item->owner;
        double deadline_ms = request->submitted_ms + engine->options.admission_timeout_ms;
        next = item->next;
        if (!job_is_queued(item))
            continue;
        if (deadline_ms > now_ms)
            return deadline_ms;
        request_time_out(request);
    }
    return INFINITY;
}

/* More steps than stages would only queue, in front of any running stream's next token. */
static bool runner_has_room(const baton_engine *engine)
{
    const executor_status *status = &engine->runner_status;
    if (status->state != EXECUTOR_READY || status->state_lost ||
        engine->in_flight >= engine->runner->depth)
        return false;
    return engine->in_flight < MAX(status->lanes, 1) || scheduler_streams(&engine->sched) == 0;
}

static void step_submit(baton_engine *engine, double now_ms)
{
    const plan *batch = engine_next_plan(engine);
    if (engine->in_flight++ == 0)
        engine->progress_ms = now_ms;
    engine->runner->submit(engine->runner, batch->work, &batch->moves);
    progress_note_submitted(engine, batch);
}

static void steps_submit(baton_engine *engine, double now_ms)
{
    while (runner_has_room(engine)) {
        speculation_propose(engine); /* It may run steps of its own. */
        if (!runner_has_room(engine) ||
            !scheduler_plan(&engine->sched, engine_next_plan(engine), now_ms))
            return;
        step_submit(engine, now_ms);
    }
}

void engine_lose_state(baton_engine *engine)
{
    speculation_steps_lost(engine);
    scheduler_state_lost(&engine->sched, clock_ms());
    engine->in_flight = 0;
}

/* The requests of a step that cannot run fail, since any of them may be the cause. All others
 * compute their KV again. */
static void step_recover(baton_engine *engine, const plan *batch, step_outcome outcome,
                         const baton_error *cause)
{
    if (outcome == STEP_FAILED) {
        log_line(LOG_ERROR, "a step failed: %s", cause->message);
        engine->failing_until_ms = clock_ms() + FAILING_MS;
    }
    baton_error error;
    error_fill(&error, BATON_ERROR_INTERNAL, NULL, "The model could not run: %s", cause->message);
    for (uint32_t span = 0; outcome == STEP_FAILED && span < batch->work->count.spans; span++) {
        const sequence *seq = scheduler_span_owner(&engine->sched, batch, span);
        if (seq)
            request_fail(seq->parent->owner, &error);
    }
    recovery_count_loss(engine, cause);
    engine_lose_state(engine);
}

/* Takes in the oldest step in flight. False if it has no result yet. */
static bool step_collect(baton_engine *engine)
{
    step_result result;
    pthread_mutex_unlock(&engine->lock);
    step_outcome outcome = engine->runner->poll(engine->runner, &result);
    pthread_mutex_lock(&engine->lock);
    if (outcome == STEP_PENDING)
        return false;

    recovery_watch_files(engine);
    const plan *batch = &engine->plans[engine->oldest_plan];
    engine->oldest_plan = (engine->oldest_plan + 1) % engine->runner->depth;
    engine->progress_ms = clock_ms();
    engine->guess_logits = NULL;
    if (outcome != STEP_DONE) {
        step_recover(engine, batch, outcome, &result.error);
        return true;
    }
    engine->in_flight--;
    engine->failing_until_ms = 0;
    engine->compute_ms += result.timing.compute_ms;
    transfers_moved(&engine->sched, &batch->moves);
    if (step_is_guess(batch->work)) {
        engine->guess_logits = result.logits;
        return true;
    }
    engine->status.steps += batch->work->count.spans > 0;
    engine->status.step_sequences += batch->work->count.spans;
    engine->status.computed_tokens += batch->work->count.rows;
    scheduler_learn(&engine->sched, batch, result.timing);
    speculation_step_done(engine, batch);
    progress_note_done(engine, batch);
    if (engine->info.purpose == BATON_PURPOSE_GENERATE)
        engine_commit(engine, batch, result.logits);
    else
        embedding_commit(engine, batch, result.logits);
    return true;
}

const float *engine_run_guesses(baton_engine *engine, double deadline_ms)
{
    step_submit(engine, clock_ms());
    bool collected = step_collect(engine);
    for (; !collected && clock_ms() < deadline_ms; collected = step_collect(engine)) {
        pthread_mutex_unlock(&engine->lock);
        wakeup_wait(&engine->work, deadline_ms);
        wakeup_clear(&engine->work);
        pthread_mutex_lock(&engine->lock);
        engine->wakeup_taken = true;
    }
    return collected ? engine->guess_logits : NULL;
}

/* Gives back the memory of the pages that a burst has left free, one a turn, once the engine is
 * idle and the disk tier has what it wants of them. Returns when to come back, or 0 for at once. */
static double pool_shrink(baton_engine *engine, double now_ms)
{
    scheduler *sched = &engine->sched;
    if (sched->first || engine->in_flight > 0 || transfers_unsaved(sched) > 0)
        return INFINITY;
    if (now_ms < engine->progress_ms + DISCARD_AFTER_MS)
        return engine->progress_ms + DISCARD_AFTER_MS;
    pool_kind pool = 0;
    page_id page;
    while (pool < POOL_COUNT && !page_pool_discard(&sched->cache.pools[pool], &page))
        pool++;
    if (pool == POOL_COUNT)
        return INFINITY;
    pthread_mutex_unlock(&engine->lock);
    engine->runner->discard(engine->runner, pool, page);
    pthread_mutex_lock(&engine->lock);
    return 0;
}

/* Returns the time until which there is nothing to do unless it is woken, or 0 to go on. */
static double engine_turn(baton_engine *engine)
{
    const scheduler *sched = &engine->sched;
    recovery_watch_files(engine);
    double now_ms = clock_ms();
    recovery_watch(engine);
    signature_follow(engine);
    speculation_settle(engine);
    engine_admit(engine, now_ms);
    double idle_until_ms = fmin(queue_expire(engine, now_ms), disk_tier_update(engine, now_ms));
    if (sched->first && now_ms < engine->gather_until_ms &&
        sched->running_count < sched->options.slots)
        idle_until_ms = fmin(idle_until_ms, engine->gather_until_ms);
    else {
        engine->gather_until_ms = 0;
        steps_submit(engine, now_ms);
    }
    disk_tier_notify(engine);
    sight_notify(engine);
    if ((engine->in_flight > 0 || engine->runner_status.state_lost) && step_collect(engine))
        return 0;
    idle_until_ms = fmin(idle_until_ms, pool_shrink(engine, now_ms));
    return sched->may_admit ? 0 : fmin(idle_until_ms, engine->stop_by_ms);
}

static bool engine_is_finished(const baton_engine *engine)
{
    return isfinite(engine->stop_by_ms) &&
           (transfers_unsaved(&engine->sched) == 0 || clock_ms() >= engine->stop_by_ms);
}

static void *engine_loop(void *argument)
{
    baton_engine *engine = argument;
    pthread_mutex_lock(&engine->lock);
    while (!engine_is_finished(engine)) {
        double idle_until_ms = engine_turn(engine);
        bool woken = engine->wakeup_taken;
        engine->wakeup_taken = false;
        if (idle_until_ms == 0 || woken)
            continue;
        pthread_mutex_unlock(&engine->lock);
        wakeup_wait(&engine->work, idle_until_ms);
        wakeup_clear(&engine->work);
        pthread_mutex_lock(&engine->lock);
    }
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}

bool engine_loop_start(baton_engine *engine, baton_error *error)
{
    engine->stop_by_ms = INFINITY;
    engine->thread_started = pthread_create(&engine->thread, NULL, engine_loop, engine) == 0;
    return engine->thread_started ||
           error_set(error, BATON_ERROR_MEMORY, "cannot start the engine's thread");
}

void engine_loop_stop(baton_engine *engine)
{
    if (!engine->thread_started)
        return;
    pthread_mutex_lock(&engine->lock);
    engine->stop_by_ms = clock_ms() + LAST_SAVES_MS;
    pthread_mutex_unlock(&engine->lock);
    wakeup_raise(&engine->work);
    pthread_join(engine->thread, NULL);
    engine->thread_started = false;
}

/* The loop itself. It holds the lock but for slow work: running a step, asking for guesses,
 * sampling, and waiting. */
#include <assert.h>
#include <math.h>

#include "base/clock.h"
#include "base/numeric.h"
#include "engine/loop/embeddings.h"
#include "engine/loop/internal.h"
#include "engine/loop/progress.h"
#include "engine/loop/recovery.h"
#include "engine/request/admission.h"

/* Memory that is wanted again at once is not worth giving back. */
#define DISCARD_AFTER_MS 1000

/* Tells the other threads how the executor is, and fails every request while it is down. */
static void executor_watch(const engine_loop *loop, engine_state *state)
{
    executor *watched = loop->executor;
    if (!watched->status)
        return;
    watched->status(watched, &state->executor);
    state->sched.options.lanes = state->executor.lanes;
    state->layers_moved =
        state->executor.pages_foreign || strcmp(watched->page_format, loop->first_format) != 0;
    recovery_refuse_requests(state);
}

/* ---- Submitting ---- */

/* An idle engine waits for more arrivals to start with. Returns until when, or INFINITY. */
static double arrivals_gather(engine_state *state, double now_ms)
{
    const scheduler *sched = &state->sched;
    if (sched->first && now_ms < state->gather_until_ms &&
        sched->running_count < sched->options.slots)
        return state->gather_until_ms;
    state->gather_until_ms = 0;
    return INFINITY;
}

/* More steps than stages would only queue, in front of any running stream's next token. */
static bool step_may_start(const engine_loop *loop, const engine_state *state)
{
    const executor_status *status = &state->executor;
    if (state->gather_until_ms > 0 || status->state != EXECUTOR_READY || status->state_lost ||
        loop->in_flight >= loop->depth)
        return false;
    return loop->in_flight < MAX(status->lanes, 1) || scheduler_streams(&state->sched) == 0;
}

static void step_submit(engine_loop *loop, engine_state *state, step_entry *entry)
{
    entry->planned_ms = clock_ms();
    if (loop->in_flight++ == 0)
        state->awaited_since_ms = entry->planned_ms;
    loop->executor->submit(loop->executor, entry->batch.work, &entry->batch.moves);
}

/* Each step comes after a round of guessing, which may need steps of its own. */
static void steps_submit(engine_loop *loop, engine_state *state, double now_ms)
{
    while (step_may_start(loop, state) || speculation_round_is_open(loop->speculating)) {
        step_entry *next = &loop->steps[(loop->oldest + loop->in_flight) % loop->depth];
        bool is_idle = loop->in_flight == 0 && step_may_start(loop, state);
        guess_progress guessing =
            speculation_propose(loop->speculating, state, is_idle ? &next->batch : NULL);
        if (guessing == GUESSES_PLANNED)
            step_submit(loop, state, next);
        if (guessing != GUESSES_READY || !step_may_start(loop, state) ||
            !scheduler_plan(&state->sched, &next->batch, now_ms))
            return;
        step_submit(loop, state, next);
        progress_note_submitted(state, &next->batch);
    }
}

/* ---- Collecting ---- */

void loop_lose_state(engine_loop *loop, engine_state *state)
{
    speculation_steps_lost(loop->speculating);
    scheduler_state_lost(&state->sched, clock_ms());
    loop->in_flight = 0;
    state->awaited_since_ms = INFINITY;
}

static void step_commit(engine_loop *loop, engine_state *state, const step_entry *entry,
                        const step_result *result)
{
    const plan *batch = &entry->batch;
    state->status.steps += batch->work->count.spans > 0;
    state->status.step_sequences += batch->work->count.spans;
    state->status.computed_tokens += batch->work->count.rows;
    scheduler_learn(&state->sched, batch, result->timing);
    /* From planning to the result is what a sequence waits, however many stages there are. */
    speculation_step_done(loop->speculating, batch, loop->last_step_ms - entry->planned_ms);
    progress_note_done(state, batch);
    if (loop->committing)
        commit_tokens(loop->committing, state, batch, result->logits);
    else
        commit_embeddings(loop->config, state, batch, result->logits);
}

static void experts_count(baton_engine_status *status, expert_counts experts)
{
    status->expert_uses = experts.uses;
    status->expert_hits = experts.hits;
    status->expert_read_bytes = experts.read_bytes;
    status->expert_resident_bytes = experts.resident_bytes;
}

/* Takes in the oldest step in flight. False if it has no result yet. */
static bool step_collect(engine_loop *loop, engine_state *state)
{
    step_result result = {0};
    state_unlock(state);
    step_outcome outcome = loop->executor->poll(loop->executor, &result);
    state = state_lock(loop->lock);
    if (outcome == STEP_PENDING)
        return false;

    recovery_watch_files(loop->config, loop->lock, state);
    assert(loop->oldest < loop->depth);
    const step_entry *entry = &loop->steps[loop->oldest];
    assert(loop->depth > 0);
    bool is_attributed = outcome != STEP_DONE && !sequence_set_is_empty(&result.unserved);
    for (uint32_t i = 0; is_attributed && i < loop->in_flight; i++)
        recovery_fail_unserved(state, &loop->steps[(loop->oldest + i) % loop->depth].batch,
                               &result.unserved, &result.error);
    loop->oldest = (loop->oldest + 1) % loop->depth;
    loop->last_step_ms = clock_ms();
    if (outcome == STEP_FAILED && !is_attributed)
        recovery_fail_step(state, &entry->batch, &result.error);
    if (outcome != STEP_DONE) {
        if (!is_attributed)
            recovery_count_loss(state, ++loop->losses, &result.error);
        loop_lose_state(loop, state);
        return true;
    }
    state->awaited_since_ms = --loop->in_flight > 0 ? loop->last_step_ms : INFINITY;
    state->failing_until_ms = 0;
    result.timing.reads_experts = result.experts.read_bytes > 0;
    state->compute_ms += result.timing.compute_ms;
    experts_count(&state->status, result.experts);
    transfers_moved(&state->sched, &entry->batch.moves);
    if (step_is_guess(entry->batch.work))
        speculation_guesses_done(loop->speculating, state, result.logits);
    else
        step_commit(loop, state, entry, &result);
    return true;
}

/* ---- Iterations ---- */

/* Gives back the memory of the pages that a burst has left free, one at a time, once the engine is
 * idle and the disk tier has what it wants of them. Returns when to come back, or 0 for at once. */
static double pool_shrink(const engine_loop *loop, engine_state *state, double now_ms)
{
    scheduler *sched = &state->sched;
    if (sched->first || loop->in_flight > 0 || transfers_unsaved(sched) > 0)
        return INFINITY;
    if (now_ms < loop->last_step_ms + DISCARD_AFTER_MS)
        return loop->last_step_ms + DISCARD_AFTER_MS;
    pool_kind pool = 0;
    page_id page;
    while (pool < POOL_COUNT && !page_pool_discard(&sched->cache.pools[pool], &page))
        pool++;
    if (pool == POOL_COUNT)
        return INFINITY;
    state_unlock(state);
    loop->executor->discard(loop->executor, pool, page);
    state_lock(loop->lock);
    return 0;
}

/* Returns the time until which there is nothing to do unless it is woken, or 0 to go on. */
static double loop_iterate(engine_loop *loop, engine_state *state)
{
    recovery_watch_files(loop->config, loop->lock, state);
    double now_ms = clock_ms();
    executor_watch(loop, state);
    speculation_settle(loop->speculating, state);
    admission_run(state, now_ms);
    disk_tier_notify(loop->disk, state);
    double idle_until_ms = admission_expire(state, now_ms);
    idle_until_ms = fmin(idle_until_ms, disk_tier_update(loop->disk, state, now_ms));
    idle_until_ms = fmin(idle_until_ms, arrivals_gather(state, now_ms));

    steps_submit(loop, state, now_ms);
    disk_tier_notify(loop->disk, state);
    image_service_notify(loop->images, state);
    state->sched.wants_given_rows = false;
    if ((loop->in_flight > 0 || state->executor.state_lost) && step_collect(loop, state))
        return 0;

    idle_until_ms = fmin(idle_until_ms, speculation_deadline_ms(loop->speculating));
    idle_until_ms = fmin(idle_until_ms, pool_shrink(loop, state, now_ms));
    return state->sched.may_admit ? 0 : fmin(idle_until_ms, state->stop_by_ms);
}

static bool loop_is_finished(const engine_loop *loop, const engine_state *state)
{
    return isfinite(state->stop_by_ms) && !speculation_round_is_open(loop->speculating) &&
           (transfers_unsaved(&state->sched) == 0 || clock_ms() >= state->stop_by_ms);
}

/* Adds the time since `counted_ms`, and the parallel loops in it, to the status. */
static void work_count(engine_loop *loop, engine_state *state)
{
    if (loop->config->stages)
        return;
    double now_ms = clock_ms();
    pool_totals totals = thread_pool_totals(loop->threads);
    state->status.barriers += totals.loops - loop->counted.loops;
    state->status.busy_ms += now_ms - loop->counted_ms;
    state->status.serial_ms += now_ms - loop->counted_ms - (totals.ms - loop->counted.ms);
    loop->counted_ms = now_ms;
    loop->counted = totals;
}

static void idleness_end(engine_loop *loop)
{
    loop->counted_ms = clock_ms();
    if (loop->threads)
        loop->counted = thread_pool_totals(loop->threads);
}

void *loop_run(void *argument)
{
    engine_loop *loop = argument;
    engine_state *state = state_lock(loop->lock);
    idleness_end(loop);
    while (!loop_is_finished(loop, state)) {
        double idle_until_ms = loop_iterate(loop, state);
        work_count(loop, state);
        if (idle_until_ms == 0 || loop_is_finished(loop, state))
            continue;
        state_unlock(state);
        wakeup_wait(&loop->config->work, idle_until_ms);
        wakeup_clear(&loop->config->work);
        idleness_end(loop);
        state = state_lock(loop->lock);
    }
    state_unlock(state);
    return NULL;
}

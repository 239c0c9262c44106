/* Watching and steering a running engine: its status, its slots, and draining it. */
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numeric.h"
#include "engine/engine.h"

#define MAX_RETRY_SECONDS 60 /* The OpenAI and Anthropic SDKs ignore a longer Retry-After. */

const baton_info *baton_get_info(const baton_engine *engine)
{
    return &engine->config.info;
}

bool baton_get_fingerprint(baton_engine *engine, bool wait, baton_fingerprint *fingerprint)
{
    digest whole;
    if (!fingerprinter_get(engine->hashes, wait, &whole))
        return false;
    engine_state *state = state_lock(engine->lock);
    bool holds = !state->layers_moved;
    state_unlock(state);
    if (holds)
        memcpy(fingerprint->bytes, whole.bytes, sizeof fingerprint->bytes);
    return holds;
}

static void proposals_count(const proposal_counters *counters, baton_engine_status *status)
{
    status->spec_reports = counters->reports;
    status->spec_discards = counters->discards;
    status->spec_decisions = counters->decisions;
    status->spec_late = counters->late;
    status->spec_failures = counters->failures;
}

void baton_get_status(baton_engine *engine, baton_engine_status *status)
{
    engine_state *state = state_lock(engine->lock);
    const scheduler *sched = &state->sched;
    bool stalled = clock_ms() - state->awaited_since_ms > engine->config.options.stall_timeout_ms;
    *status = state->status;
    status->healthy = !stalled && clock_ms() >= state->failing_until_ms && !status->draining &&
                      state_allows_requests(state, NULL);
    status->slots = sched->options.slots;
    status->running = sched->running_count;
    status->waiting = state->open_requests - sched->running_requests;
    status->held = state->held_requests;
    status->has_work = scheduler_has_work(sched);
    status->kv_tokens_used = MIN(sched->cache.held_count * PAGE_TOKENS, sched->options.budget);
    status->kv_tokens_reserved = scheduler_reserved(sched);
    status->kv_tokens_idle = sched->cache.idle_count * PAGE_TOKENS;
    proposals_count(loop_proposal_counters(engine->loop), status);
    status->checkpoints = sched->cache.checkpoints.order.count;
    status->checkpoint_bytes = checkpoints_bytes(&sched->cache.checkpoints);
    status->window_tokens = sched->cache.pools[POOL_WINDOW].used_count * PAGE_TOKENS;
    status->pauses = sched->pauses;
    status->disk_pages_unsaved = transfers_unsaved(sched);
    status->disk_pages_restored = sched->disk.restored;
    status->disk_pages_dropped += sched->disk.dropped;
    double wait_ms = state->service_ms * (status->waiting + 1) / MAX(status->running, 1);
    status->retry_after_seconds = (uint32_t)fmin(fmax(ceil(wait_ms / 1000), 1), MAX_RETRY_SECONDS);
    state_unlock(state);
}

void baton_get_topology(baton_engine *engine, baton_topology *topology)
{
    if (engine->config.stages) {
        cluster_topology(engine->config.stages, topology);
        return;
    }
    uint32_t layer_count = engine->config.model->tower.layer_count;
    *topology = (baton_topology){.layer_count = layer_count, .stage_count = 1};
    baton_stage *only = topology->stages;
    engine_state *state = state_lock(engine->lock);
    *only = (baton_stage){.state = BATON_STAGE_READY,
                          .host = "localhost",
                          .end_layer = layer_count,
                          .share = 1,
                          .threads = engine->config.info.threads,
                          .process_id = getpid(),
                          .memory_bytes = engine->config.memory_bytes,
                          .weight_bytes = engine->config.info.weight_bytes,
                          .kv_bytes = engine->config.info.kv_bytes,
                          .steps = state->status.steps,
                          .compute_ms = state->compute_ms};
    state_unlock(state);
    snprintf(only->device, sizeof only->device, "%s", engine->config.info.device);
}

static baton_slot slot_describe(const sequence *seq)
{
    const baton_request *request = request_of(seq);
    baton_slot shown = {.phase = sequence_phase(seq),
                        .request_id = request->id,
                        .choice = choice_number(seq),
                        .prompt_tokens = seq->parent->spec.prompt_count,
                        .cached_tokens = seq->cached,
                        .computed_tokens = seq->computed,
                        .generated_tokens = sequence_generated(seq)};
    memcpy(shown.tenant, request->tenant->name, sizeof shown.tenant);
    return shown;
}

uint32_t baton_get_slots(baton_engine *engine, baton_slot *slots, uint32_t capacity)
{
    engine_state *state = state_lock(engine->lock);
    const scheduler *sched = &state->sched;
    uint32_t count = sched->options.slots;
    for (uint32_t i = 0; i < sched->running_count; i++)
        count = MAX(count, sched->running[i]->slot + 1);
    for (uint32_t i = 0; i < MIN(count, capacity); i++) {
        const sequence *holder = sched->slots[i].holder;
        slots[i] = holder ? slot_describe(holder) : (baton_slot){.phase = BATON_SLOT_IDLE};
    }
    state_unlock(state);
    return count;
}

baton_status baton_set_slots(baton_engine *engine, uint32_t count, baton_error *error)
{
    if (count < 1 || count > BATON_MAX_SLOTS) {
        error_invalid(error, "slots", "the slot count must be from 1 to %d", BATON_MAX_SLOTS);
        return BATON_ERROR_INVALID;
    }
    engine_state *state = state_lock(engine->lock);
    scheduler_resize(&state->sched, count);
    state_unlock(state);
    wakeup_raise(&engine->config.work);
    return BATON_OK;
}

static void requests_dismiss(baton_engine *engine, bool started_too)
{
    baton_error error;
    error_shutting_down(&error);
    engine_state *state = state_lock(engine->lock);
    state->status.draining = true;
    if (!state->sched.first)
        wakeup_raise(&engine->config.drained);
    for (job *item = state->sched.first, *next; item; item = next) {
        next = item->next;
        if (started_too || job_is_queued(item))
            request_fail(state, item->owner, &error);
    }
    state_unlock(state);
}

void baton_drain(baton_engine *engine, double grace_ms)
{
    requests_dismiss(engine, false);
    if (!wakeup_wait(&engine->config.drained, clock_ms() + grace_ms))
        requests_dismiss(engine, true);
}

/* Watching and steering a running engine: its status, its slots, and draining it. */
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numeric.h"
#include "engine/engine.h"

#define MAX_RETRY_SECONDS 60 /* The OpenAI and Anthropic SDKs ignore a longer Retry-After. */

void baton_get_status(baton_engine *engine, baton_engine_status *status)
{
    const scheduler *sched = &engine->sched;
    pthread_mutex_lock(&engine->lock);
    bool stalled = engine->in_flight > 0 &&
                   clock_ms() - engine->progress_ms > engine->options.stall_timeout_ms;
    *status = engine->status;
    status->healthy = !stalled && clock_ms() >= engine->failing_until_ms && !status->draining &&
                      recovery_allows_requests(engine, NULL);
    status->slots = sched->options.slots;
    status->running = sched->running_count;
    status->waiting = engine->open_requests - sched->running_requests;
    status->held = engine->held_requests;
    status->has_work = scheduler_has_work(sched);
    status->kv_tokens_used = MIN(sched->cache.held_count * PAGE_TOKENS, sched->options.budget);
    status->kv_tokens_reserved = scheduler_reserved(sched);
    status->kv_tokens_idle = sched->cache.idle_count * PAGE_TOKENS;
    speculation_get_status(engine, status);
    status->checkpoints = sched->cache.checkpoints.order.count;
    status->checkpoint_bytes = checkpoints_bytes(&sched->cache.checkpoints);
    status->window_tokens = sched->cache.pools[POOL_WINDOW].used_count * PAGE_TOKENS;
    status->pauses = sched->pauses;
    status->disk_pages_unsaved = transfers_unsaved(sched);
    status->disk_pages_restored = sched->disk.restored;
    status->disk_pages_dropped += sched->disk.dropped;
    double wait_ms = engine->service_ms * (status->waiting + 1) / MAX(status->running, 1);
    status->retry_after_seconds = (uint32_t)fmin(fmax(ceil(wait_ms / 1000), 1), MAX_RETRY_SECONDS);
    pthread_mutex_unlock(&engine->lock);
}

void baton_get_topology(baton_engine *engine, baton_topology *topology)
{
    if (engine->stages) {
        cluster_topology(engine->stages, topology);
        return;
    }
    uint32_t layer_count = engine->source->tower.layer_count;
    *topology = (baton_topology){.layer_count = layer_count, .stage_count = 1};
    baton_stage *only = topology->stages;
    pthread_mutex_lock(&engine->lock);
    *only = (baton_stage){.state = BATON_STAGE_READY,
                          .host = "localhost",
                          .end_layer = layer_count,
                          .threads = engine->info.threads,
                          .process_id = getpid(),
                          .memory_bytes = engine->memory_bytes,
                          .weight_bytes = engine->info.weight_bytes,
                          .kv_bytes = engine->info.kv_bytes,
                          .steps = engine->status.steps,
                          .compute_ms = engine->compute_ms};
    pthread_mutex_unlock(&engine->lock);
    snprintf(only->device, sizeof only->device, "%s", engine->info.device);
}

static baton_slot slot_describe(const sequence *seq)
{
    const baton_request *request = seq->parent->owner;
    baton_slot shown = {.phase = sequence_phase(seq),
                        .request_id = request->id,
                        .choice = choice_number(seq),
                        .prompt_tokens = seq->parent->spec.prompt_count,
                        .cached_tokens = seq->cached,
                        .computed_tokens = seq->computed,
                        .generated_tokens = sequence_generated(seq)};
    memcpy(shown.tenant, request->sender->name, sizeof shown.tenant);
    return shown;
}

uint32_t baton_get_slots(baton_engine *engine, baton_slot *slots, uint32_t capacity)
{
    const scheduler *sched = &engine->sched;
    pthread_mutex_lock(&engine->lock);
    uint32_t count = sched->options.slots;
    for (uint32_t i = 0; i < sched->running_count; i++)
        count = MAX(count, sched->running[i]->slot + 1);
    for (uint32_t i = 0; i < MIN(count, capacity); i++) {
        const sequence *holder = sched->slots[i].holder;
        slots[i] = holder ? slot_describe(holder) : (baton_slot){.phase = BATON_SLOT_IDLE};
    }
    pthread_mutex_unlock(&engine->lock);
    return count;
}

baton_status baton_set_slots(baton_engine *engine, uint32_t count, baton_error *error)
{
    if (count < 1 || count > BATON_MAX_SLOTS) {
        error_invalid(error, "slots", "the slot count must be from 1 to %d", BATON_MAX_SLOTS);
        return BATON_ERROR_INVALID;
    }
    pthread_mutex_lock(&engine->lock);
    scheduler_resize(&engine->sched, count);
    pthread_mutex_unlock(&engine->lock);
    wakeup_raise(&engine->work);
    return BATON_OK;
}

static void requests_dismiss(baton_engine *engine, bool started_too)
{
    baton_error error;
    error_shutting_down(&error);
    pthread_mutex_lock(&engine->lock);
    engine->status.draining = true;
    if (!engine->sched.first)
        wakeup_raise(&engine->drained);
    for (job *item = engine->sched.first, *next; item; item = next) {
        next = item->next;
        if (started_too || job_is_queued(item))
            request_fail(item->owner, &error);
    }
    pthread_mutex_unlock(&engine->lock);
}

void baton_drain(baton_engine *engine, double grace_ms)
{
    requests_dismiss(engine, false);
    if (!wakeup_wait(&engine->drained, clock_ms() + grace_ms))
        requests_dismiss(engine, true);
}

/* A submitted request: its events, its end, and its reader's calls. */
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/numeric.h"
#include "engine/engine.h"

static void request_pause(baton_request *request, bool paused)
{
    scheduler_pause(&request->engine->sched, request->work, paused, clock_ms());
}

bool request_emit(baton_request *request, const baton_event *event)
{
    if (!event_queue_push(&request->events, event)) {
        baton_error error;
        error_no_memory(&error);
        request_fail(request, &error);
        return false;
    }
    request->losses = 0;
    if (request->events.unread >= UNREAD_LIMIT)
        request_pause(request, true);
    return true;
}

bool request_add_job(baton_request *request, job_spec spec, baton_error *error)
{
    spec.number = request->jobs_left;
    job *made = job_create(&spec, request);
    if (!made)
        return error_no_memory(error);
    if (request->work)
        job_chain(request->last_job, made);
    else
        request->work = made;
    request->last_job = made;
    request->jobs_left++;
    return true;
}

static double time_or(double time_ms, double now_ms)
{
    return time_ms > 0 ? time_ms : now_ms;
}

baton_usage request_usage(const baton_request *request)
{
    double now_ms = clock_ms();
    double admitted_ms = request->admitted ? request->admitted_ms : now_ms;
    baton_usage usage = {
        .queue_ms = admitted_ms - request->submitted_ms,
        .prefill_ms = request->batch ? now_ms - admitted_ms : 0,
        .first_token_ms = time_or(request->batch ? 0 : request->times->first_token_ms, now_ms) -
                          request->submitted_ms,
        .accepted_tokens = request->speculating.accepted,
        .rejected_tokens = request->speculating.proposed - request->speculating.accepted};
    for (const job *work = request->work; work; work = work->then) {
        usage.prompt_tokens += MIN(job_prompt_tokens(work), UINT32_MAX - usage.prompt_tokens);
        usage.cached_tokens += work->sequences[0].cached;
        for (uint32_t choice = 0; choice < work->spec.choices; choice++)
            usage.generated_tokens += sequence_generated(&work->sequences[choice]);
        if (request->batch)
            continue;
        const prompt_times *times = &request->times[work->spec.number];
        usage.processed_tokens += MAX(times->processed, work->sequences[0].cached);
        double ended_ms = time_or(times->ended_ms, now_ms);
        double first_token_ms = time_or(times->first_token_ms, ended_ms);
        usage.prefill_ms += first_token_ms - time_or(times->started_ms, first_token_ms);
        usage.decode_ms += ended_ms - first_token_ms;
    }
    return usage;
}

void request_complete(baton_request *request, sequence *seq)
{
    const job *work = seq->parent;
    scheduler_finish(&request->engine->sched, seq);
    request->losses = 0;
    if (work->unfinished > 0)
        return;
    if (request->times)
        request->times[work->spec.number].ended_ms = clock_ms();
    if (--request->jobs_left == 0)
        request_end(request, BATON_EVENT_COMPLETED);
}

static void totals_add(const baton_request *request, const baton_usage *usage)
{
    baton_engine_status *totals = &request->engine->status;
    totals->prefill_tokens += usage->prompt_tokens - usage->cached_tokens;
    totals->decode_tokens +=
        usage->generated_tokens - MIN(usage->generated_tokens, request->choice_count);
    totals->prefill_ms += usage->prefill_ms;
    totals->decode_ms += usage->decode_ms;
    for (const job *work = request->work; work; work = work->then) {
        for (uint32_t choice = 0; choice < work->spec.choices; choice++)
            totals->longest_sequence = MAX(totals->longest_sequence, work->sequences[choice].known);
    }
}

void request_end(baton_request *request, baton_event_kind kind)
{
    baton_engine *engine = request->engine;
    if (request->events.ended)
        return;
    scheduler_cancel(&engine->sched, request->work);
    engine->open_requests--;
    speculation_forget(request, kind);
    baton_event event = {.kind = kind,
                         .usage = request_usage(request),
                         .error = kind == BATON_EVENT_FAILED ? &request->error : NULL};
    if (request->batch && kind == BATON_EVENT_COMPLETED)
        event.vectors = embedding_vectors(request->batch);
    event_queue_end(&request->events, &event);
    engine->status.cached_tokens += event.usage.cached_tokens;
    if (kind == BATON_EVENT_COMPLETED) {
        totals_add(request, &event.usage);
        double service_ms = clock_ms() - request->admitted_ms;
        engine->service_ms += (service_ms - engine->service_ms) / (engine->service_ms > 0 ? 8 : 1);
    }
    wakeup_raise(&engine->work);
    if (engine->status.draining && !engine->sched.first)
        wakeup_raise(&engine->drained);
}

void request_fail(baton_request *request, const baton_error *error)
{
    if (!request->events.ended)
        request->error = *error;
    request_end(request, BATON_EVENT_FAILED);
}

const baton_event *baton_next_event(baton_request *request, int timeout_ms)
{
    baton_engine *engine = request->engine;
    double deadline_ms = timeout_ms < 0 ? INFINITY : clock_ms() + timeout_ms;
    const baton_event *event;
    bool ended;
    do {
        pthread_mutex_lock(&engine->lock);
        event = event_queue_pop(&request->events);
        ended = request->events.ended;
        if (!ended && request->work->paused && request->events.unread <= UNREAD_LIMIT / 2) {
            request_pause(request, false);
            wakeup_raise(&engine->work);
        }
        pthread_mutex_unlock(&engine->lock);
    } while (!event && !ended && wakeup_wait(&request->events.ready, deadline_ms));
    return event;
}

uint64_t baton_request_id(const baton_request *request)
{
    return request->id;
}

int baton_request_descriptor(const baton_request *request)
{
    return request->events.ready.read_end;
}

void baton_cancel(baton_request *request)
{
    pthread_mutex_lock(&request->engine->lock);
    request_end(request, BATON_EVENT_CANCELLED);
    pthread_mutex_unlock(&request->engine->lock);
}

void request_clear(baton_request *request)
{
    for (uint32_t choice = 0; choice < request->choice_count; choice++)
        stop_matcher_free(request->choices[choice].matcher);
    free(request->choices);
    free(request->times);
    stop_set_free(request->stops);
    sampler_free(request->rules);
    constraint_free(&request->form);
    request_speculation_clear(&request->speculating);
    embedding_free(request->batch);
    for (job *work = request->work, *then; work; work = then) {
        then = work->then;
        job_free(work);
    }
    request_images_clear(&request->images, request->engine);
    event_queue_close(&request->events);
}

void baton_release(baton_request *request)
{
    if (!request)
        return;
    baton_engine *engine = request->engine;
    pthread_mutex_lock(&engine->lock);
    request_end(request, BATON_EVENT_CANCELLED);
    while (engine->sampling == request)
        pthread_cond_wait(&engine->sampled, &engine->lock);
    tenant_release(engine, request->sender);
    engine->held_requests--;
    pthread_mutex_unlock(&engine->lock);
    request_clear(request);
    free(request);
}

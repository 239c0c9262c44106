#include "engine/request/request.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/numeric.h"

bool request_add_job(baton_request *request, job_spec spec, baton_error *error)
{
    spec.number = request->jobs_left;
    job *made = job_create(&spec, request);
    if (!made)
        return error_no_memory(error);
    if (request->first_job)
        job_chain(request->last_job, made);
    else
        request->first_job = made;
    request->last_job = made;
    request->jobs_left++;
    return true;
}

bool request_open_choices(baton_request *request, size_t prompts, uint32_t choices,
                          baton_error *error)
{
    size_t count = prompts * choices;
    request->times = calloc(prompts, sizeof *request->times);
    request->choices = calloc(count, sizeof *request->choices);
    bool ok = request->times && request->choices;
    while (ok && request->choice_count < count) {
        request_choice *choice = &request->choices[request->choice_count++];
        choice->matcher = stop_matcher_create(request->stops);
        ok = choice->matcher != NULL;
    }
    return ok ? event_queue_open(&request->events, error) : error_no_memory(error);
}

void request_clear(baton_request *request)
{
    for (uint32_t choice = 0; choice < request->choice_count; choice++)
        stop_matcher_free(request->choices[choice].matcher);
    free(request->choices);
    free(request->times);
    stop_set_free(request->stops);
    sampler_free(request->sampler);
    constraint_free(&request->constraint);
    prediction_release(request->prediction);
    free(request->session_id);
    if (request->embeddings)
        free(request->embeddings->vectors);
    free(request->embeddings);
    for (job *work = request->first_job, *then; work; work = then) {
        then = work->then;
        job_free(work);
    }
    arena_free(&request->job_memory);
    event_queue_close(&request->events);
}

bool request_emit(engine_state *state, baton_request *request, const baton_event *event)
{
    if (!event_queue_push(&request->events, event)) {
        baton_error error;
        error_no_memory(&error);
        request_fail(state, request, &error);
        return false;
    }
    request->losses = 0;
    if (request->events.unread >= UNREAD_LIMIT)
        scheduler_pause(&state->sched, request->first_job, true, clock_ms());
    return true;
}

bool request_emit_text(engine_state *state, baton_request *request, baton_event *event,
                       buffer *text)
{
    if (text->failed) {
        baton_error error;
        error_no_memory(&error);
        buffer_free(text);
        request_fail(state, request, &error);
        return false;
    }
    event->text = text->bytes;
    event->text_length = text->length;
    bool emitted = request_emit(state, request, event);
    buffer_truncate(text, 0);
    return emitted;
}

void request_end_choice(engine_state *state, sequence *seq, baton_finish finish,
                        const baton_event *end_token, buffer *text)
{
    stop_matcher **matcher = &choice_of(seq)->matcher;
    baton_event event = end_token ? *end_token : (baton_event){.token = -1};
    event.kind = BATON_EVENT_CHOICE_END;
    event.choice = choice_number(seq);
    event.finish = finish;
    event.stop = finish == BATON_FINISH_STOP ? (uint32_t)stop_matcher_matched(*matcher) : 0;
    stop_matcher_finish(*matcher, text);
    stop_matcher_free(*matcher);
    *matcher = NULL;
    if (request_emit_text(state, request_of(seq), &event, text))
        request_complete(state, seq);
}

static double time_or(double time_ms, double now_ms)
{
    return time_ms > 0 ? time_ms : now_ms;
}

baton_usage request_usage(const engine_state *state, const baton_request *request)
{
    (void)state;
    double now_ms = clock_ms();
    double admitted_ms = request->admitted ? request->admitted_ms : now_ms;
    bool embeds = request->embeddings != NULL;
    baton_usage usage = {.queue_ms = admitted_ms - request->submitted_ms,
                         .prefill_ms = embeds ? now_ms - admitted_ms : 0,
                         .first_token_ms =
                             time_or(embeds ? 0 : request->times->first_token_ms, now_ms) -
                             request->submitted_ms,
                         .accepted_tokens = request->accepted_tokens,
                         .rejected_tokens = request->proposed_tokens - request->accepted_tokens};
    for (const job *work = request->first_job; work; work = work->then) {
        usage.prompt_tokens += MIN(job_prompt_tokens(work), UINT32_MAX - usage.prompt_tokens);
        usage.cached_tokens += work->sequences[0].cached;
        for (uint32_t choice = 0; choice < work->spec.choices; choice++)
            usage.generated_tokens += sequence_generated(&work->sequences[choice]);
        if (embeds)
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

void request_complete(engine_state *state, sequence *seq)
{
    const job *work = seq->parent;
    baton_request *request = request_of(seq);
    scheduler_finish(&state->sched, seq);
    request->losses = 0;
    if (work->unfinished > 0)
        return;
    if (!request->embeddings)
        request->times[work->spec.number].ended_ms = clock_ms();
    if (--request->jobs_left == 0)
        request_end(state, request, BATON_EVENT_COMPLETED);
}

static void totals_add(engine_state *state, const baton_request *request, const baton_usage *usage)
{
    baton_engine_status *totals = &state->status;
    totals->prefill_tokens += usage->prompt_tokens - usage->cached_tokens;
    totals->decode_tokens +=
        usage->generated_tokens - MIN(usage->generated_tokens, request->choice_count);
    totals->prefill_ms += usage->prefill_ms;
    totals->decode_ms += usage->decode_ms;
    for (const job *work = request->first_job; work; work = work->then) {
        for (uint32_t choice = 0; choice < work->spec.choices; choice++)
            totals->longest_sequence = MAX(totals->longest_sequence, work->sequences[choice].known);
    }
    double service_ms = clock_ms() - request->admitted_ms;
    state->service_ms += (service_ms - state->service_ms) / (state->service_ms > 0 ? 8 : 1);
}

void request_end(engine_state *state, baton_request *request, baton_event_kind kind)
{
    if (request->events.ended)
        return;
    scheduler_cancel(&state->sched, request->first_job);
    state->open_requests--;
    for (uint32_t choice = 0; choice < request->choice_count; choice++) {
        if (request->choices[choice].watch)
            *request->choices[choice].watch = (choice_watch){NULL, kind};
    }
    baton_event event = {.kind = kind,
                         .usage = request_usage(state, request),
                         .error = kind == BATON_EVENT_FAILED ? &request->error : NULL};
    if (request->embeddings && kind == BATON_EVENT_COMPLETED)
        event.vectors = request->embeddings->vectors;
    event_queue_end(&request->events, &event);
    state->status.cached_tokens += event.usage.cached_tokens;
    if (kind == BATON_EVENT_COMPLETED)
        totals_add(state, request, &event.usage);
    wakeup_raise(&request->config->work);
    if (state->status.draining && !state->sched.first)
        wakeup_raise(&request->config->drained);
}

void request_fail(engine_state *state, baton_request *request, const baton_error *error)
{
    if (!request->events.ended)
        request->error = *error;
    request_end(state, request, BATON_EVENT_FAILED);
}

void request_borrow(engine_state *state, baton_request *request)
{
    (void)state;
    request->borrowers++;
}

void request_return(engine_state *state, baton_request *request)
{
    if (--request->borrowers == 0)
        pthread_cond_broadcast(&state->request_returned);
}

#include "engine/request/admission.h"

#include <math.h>

#include "base/clock.h"

static void admissions_announce(engine_state *state, double now_ms)
{
    scheduler *sched = &state->sched;
    for (uint32_t i = 0; i < sched->running_count;) {
        const job *work = sched->running[i++]->parent;
        baton_request *request = work->owner;
        if (request->times && request->times[work->spec.number].started_ms == 0)
            request->times[work->spec.number].started_ms = now_ms;
        if (request->admitted)
            continue;
        request->admitted = true;
        request->admitted_ms = now_ms;
        for (work = request->first_job; work; work = work->then)
            state->status.prompt_tokens += work->spec.prompt_count;
        if (!request_emit(state, request, &(baton_event){.kind = BATON_EVENT_ADMITTED}))
            i = 0; /* It has failed, and left the list. */
    }
}

void admission_run(engine_state *state, double now_ms)
{
    do {
        scheduler_admit(&state->sched, now_ms);
        admissions_announce(state, now_ms);
    } while (state->sched.may_admit);
}

/* The newcomer, or another who then fails, has to leave a queue that is too long. */
static bool queue_trim(engine_state *state, baton_request *newcomer, baton_error *error)
{
    const scheduler *sched = &state->sched;
    if (newcomer->admitted || newcomer->is_sequel ||
        sched->queued_count <= newcomer->config->options.queue_limit)
        return true;
    baton_request *leaving = fair_share_surplus(sched)->owner;
    baton_error full;
    error_fill(&full, BATON_ERROR_BUSY, NULL,
               "The queue is full: %u requests are waiting for a slot or for the KV token "
               "budget (active %u, capacity %u). Try again later.",
               sched->queued_count - 1, scheduler_reserved(sched), sched->options.budget);
    request_fail(state, leaving, &full);
    if (leaving == newcomer)
        *error = full;
    return leaving != newcomer;
}

bool admission_enqueue(engine_state *state, baton_request *request, const char *tenant_name,
                       baton_error *error)
{
    if (state->status.draining)
        return error_shutting_down(error);
    if (!state_allows_requests(state, error))
        return false;
    request->tenant = tenant_hold(state, tenant_name);
    if (!request->tenant)
        return error_no_memory(error);
    for (job *work = request->first_job; work; work = work->then)
        work->spec.tenant = &request->tenant->share;
    state->open_requests++;
    request->submitted_ms = clock_ms();
    if (!state->sched.first)
        state->gather_until_ms = request->submitted_ms + request->config->options.batch_wait_ms;
    scheduler_add(&state->sched, request->first_job, request->submitted_ms);
    admission_run(state, request->submitted_ms);
    wakeup_raise(&request->config->work);
    return queue_trim(state, request, error);
}

static void job_time_out(engine_state *state, const job *item)
{
    const scheduler *sched = &state->sched;
    baton_request *request = item->owner;
    const job_spec *spec = &item->spec;
    baton_error error;
    error_fill(&error, BATON_ERROR_BUSY, NULL,
               "Timed out after %g s waiting for %s: requested %u tokens of the KV token budget, "
               "active %u, capacity %u; %u of %u slots are busy. Try again later.",
               request->config->options.admission_timeout_ms / 1000,
               item->session_ahead > 0 ? "the session's earlier request" : "admission",
               budget_reservation(sched->options.budget, spec->prompt_count, spec->max_tokens, 1),
               scheduler_reserved(sched), sched->options.budget, sched->running_count,
               sched->options.slots);
    request_fail(state, request, &error);
}

double admission_expire(engine_state *state, double now_ms)
{
    for (job *item = state->sched.first, *next; item && state->sched.queued_count; item = next) {
        const baton_request *request = item->owner;
        double deadline_ms = request->submitted_ms + request->config->options.admission_timeout_ms;
        next = item->next;
        if (!job_is_queued(item) || request->is_sequel)
            continue;
        if (deadline_ms > now_ms)
            return deadline_ms;
        job_time_out(state, item);
    }
    return INFINITY;
}

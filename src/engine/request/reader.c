/* The calls that a request's reader makes. */
#include <math.h>

#include "base/clock.h"
#include "engine/request/request.h"

const baton_event *baton_next_event(baton_request *request, int timeout_ms)
{
    double deadline_ms = timeout_ms < 0 ? INFINITY : clock_ms() + timeout_ms;
    const baton_event *event;
    bool ended;
    do {
        engine_state *state = state_lock(request->lock);
        event = event_queue_pop(&request->events);
        ended = request->events.ended;
        if (!ended && request->first_job->paused && request->events.unread <= UNREAD_LIMIT / 2) {
            scheduler_pause(&state->sched, request->first_job, false, clock_ms());
            wakeup_raise(&request->config->work);
        }
        state_unlock(state);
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
    engine_state *state = state_lock(request->lock);
    request_end(state, request, BATON_EVENT_CANCELLED);
    state_unlock(state);
}

static sequence *sequence_find(const baton_request *request, uint32_t choice)
{
    job *work = request->first_job;
    for (; choice >= work->spec.choices; work = work->then)
        choice -= work->spec.choices;
    return &work->sequences[choice];
}

/* One that has yet to generate may owe its prompt's scores, or the start of the request's next
 * prompt, so the loop ends it. */
void baton_stop_choice(baton_request *request, uint32_t choice)
{
    if (choice >= request->choice_count)
        return;
    sequence *seq = sequence_find(request, choice);
    engine_state *state = state_lock(request->lock);
    request->choices[choice].is_unwanted = true;
    if (!request->events.ended && seq->state != SEQUENCE_ENDED && sequence_generated(seq) > 0) {
        buffer text = {0};
        request_end_choice(state, seq, BATON_FINISH_CALLER, NULL, &text);
        buffer_free(&text);
        wakeup_raise(&request->config->work);
    }
    state_unlock(state);
}

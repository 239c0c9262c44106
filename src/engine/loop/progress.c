#include "engine/loop/progress.h"

#include "base/numeric.h"
#include "engine/request/request.h"

static void progress_emit(engine_state *state, baton_request *request)
{
    baton_event event = {.kind = BATON_EVENT_PROGRESS, .usage = request_usage(state, request)};
    if (!request->has_progress)
        event.usage.prefill_ms = 0; /* Nothing has been computed. */
    request->has_progress = true;
    request_emit(state, request, &event);
}

/* NULL unless its request wants to hear of the span. */
static const sequence *span_followed(const engine_state *state, const plan *batch, uint32_t span)
{
    const sequence *seq = scheduler_span_owner(&state->sched, batch, span);
    return seq && request_of(seq)->reports_progress ? seq : NULL;
}

void progress_note_submitted(engine_state *state, const plan *batch)
{
    for (uint32_t i = 0; i < batch->work->count.spans; i++) {
        const sequence *seq = span_followed(state, batch, i);
        if (seq && !request_of(seq)->has_progress)
            progress_emit(state, request_of(seq));
    }
}

void progress_note_done(engine_state *state, const plan *batch)
{
    const step_span *spans = step_spans(batch->work);
    for (uint32_t i = 0; i < batch->work->count.spans; i++) {
        const sequence *seq = span_followed(state, batch, i);
        if (!seq)
            continue;
        prompt_times *prompt = &request_of(seq)->times[seq->parent->spec.number];
        uint32_t reached = MIN(spans[i].position + spans[i].rows, job_prompt_tokens(seq->parent));
        /* Rows that are computed again, after a pause or for another choice, are no progress. */
        if (reached > prompt->processed) {
            prompt->processed = reached;
            progress_emit(state, request_of(seq));
        }
    }
}

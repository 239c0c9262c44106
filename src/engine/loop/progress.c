#include "base/numeric.h"
#include "engine/engine.h"

static void progress_emit(baton_request *request)
{
    baton_event event = {.kind = BATON_EVENT_PROGRESS, .usage = request_usage(request)};
    if (!request->has_progress)
        event.usage.prefill_ms = 0; /* Nothing has been computed. */
    request->has_progress = true;
    request_emit(request, &event);
}

/* NULL unless its request wants to hear of the span. */
static const sequence *span_followed(const baton_engine *engine, const plan *batch, uint32_t span)
{
    const sequence *seq =
        step_is_guess(batch->work) ? NULL : scheduler_span_owner(&engine->sched, batch, span);
    return seq && ((baton_request *)seq->parent->owner)->reports_progress ? seq : NULL;
}

void progress_note_submitted(baton_engine *engine, const plan *batch)
{
    for (uint32_t i = 0; i < batch->work->count.spans; i++) {
        const sequence *seq = span_followed(engine, batch, i);
        if (seq && !((baton_request *)seq->parent->owner)->has_progress)
            progress_emit(seq->parent->owner);
    }
}

void progress_note_done(baton_engine *engine, const plan *batch)
{
    const step_span *spans = step_spans(batch->work);
    for (uint32_t i = 0; i < batch->work->count.spans; i++) {
        const sequence *seq = span_followed(engine, batch, i);
        if (!seq)
            continue;
        baton_request *request = seq->parent->owner;
        prompt_times *prompt = &request->times[seq->parent->spec.number];
        uint32_t reached = MIN(spans[i].position + spans[i].rows, job_prompt_tokens(seq->parent));
        /* Rows that are computed again, after a pause or for another choice, are no progress. */
        if (reached > prompt->processed) {
            prompt->processed = reached;
            progress_emit(request);
        }
    }
}

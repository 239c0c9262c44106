#include "engine/loop/sampling.h"

#include "base/numeric.h"
#include "sample/logprobs.h"

static bool token_pick(sampled_row *row, sampler_scratch *scratch)
{
    const baton_request *request = row->request;
    const constraint *own = &request->constraint;
    if (!row_uses_grammar(row))
        return sampler_pick(request->sampler, scratch, row->logits, &row->history,
                            &row->event.token, &row->error);
    grammar_collect(own->grammar, own->cursors, request->choice_count);
    row->cursor = own->cursors[row->history.choice];
    return sampler_pick_allowed(request->sampler, scratch, row->logits, &row->history, own->grammar,
                                &row->cursor, &row->event.token, &row->error);
}

static bool token_score(sampled_row *row, const sampler_scratch *scratch)
{
    uint32_t size = row->request->config->vocabulary.size;
    baton_event *event = &row->event;
    event->top_count = MIN(row->request->top_logprobs, size);
    return logprobs_compute(sampler_scratch_threads(scratch), row->logits, size, event->token,
                            &event->logprob, row->top, event->top_count, &row->error);
}

void row_sample(sampled_row *row, sampler_scratch *scratch)
{
    const baton_request *request = row->request;
    baton_event *event = &row->event;
    *event = (baton_event){.choice = row->history.choice, .top = row->top};
    if (row->scores_prompt) {
        event->kind = BATON_EVENT_PROMPT_TOKEN;
        event->token = row->next;
        event->rank = logprobs_rank(row->logits, request->config->vocabulary.size, event->token);
        row->valid = token_score(row, scratch);
        return;
    }
    event->kind = BATON_EVENT_TOKEN;
    row->valid = token_pick(row, scratch);
    if (row->valid && request->logprobs && request->sampled_logprobs)
        event->top_count = sampler_last_logprobs(scratch, event->token, &event->logprob, row->top,
                                                 request->top_logprobs);
    else if (row->valid && request->logprobs)
        row->valid = token_score(row, scratch);
}

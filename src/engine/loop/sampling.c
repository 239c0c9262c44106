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

/* A transcript's token is scored among those that its rules allow. The first row, which follows the
 * start token, also says how likely the window is to hold no speech. */
static bool transcript_score(sampled_row *row, const sampler_scratch *scratch)
{
    const engine_config *config = row->request->config;
    thread_pool *threads = sampler_scratch_threads(scratch);
    uint32_t size = config->vocabulary.size;
    baton_event *event = &row->event;
    event->top_count = row->history.count == row->history.prompt_count;
    row->top->token = config->model->speech->no_speech;
    return logprobs_compute(threads, sampler_last_scores(scratch), size, event->token,
                            &event->logprob, NULL, 0, &row->error) &&
           (event->top_count == 0 || logprobs_compute(threads, row->logits, size, row->top->token,
                                                      &row->top->logprob, NULL, 0, &row->error));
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
    if (row->valid && request->config->model->speech)
        row->valid = transcript_score(row, scratch);
    else if (row->valid && request->logprobs && request->sampled_logprobs)
        event->top_count = sampler_last_logprobs(scratch, event->token, &event->logprob, row->top,
                                                 request->top_logprobs);
    else if (row->valid && request->logprobs)
        row->valid = token_score(row, scratch);
}

/* Reads one row of logits for a request: scores a token of its prompt, or samples a new one. It
 * needs no lock, only that the request is borrowed. Any number of rows may be read at once, but of
 * those that a grammar binds, only one for each request. */
#pragma once

#include "engine/request/request.h"

typedef struct {
    /* What is asked. */
    baton_request *request;
    const float *logits;
    sampler_history history;
    bool scores_prompt;
    baton_token next; /* The prompt's next token, or the guess that the next row assumes. */

    /* The answer. */
    bool valid;
    baton_event event; /* TOKEN or PROMPT_TOKEN, without text. */
    baton_logprob top[BATON_MAX_TOP_LOGPROBS];
    grammar_cursor cursor; /* After a sampled token. */
    baton_error error;
} sampled_row;

static inline bool row_uses_grammar(const sampled_row *row)
{
    return !row->scores_prompt && row->request->constraint.grammar;
}

void row_sample(sampled_row *row, sampler_scratch *scratch);

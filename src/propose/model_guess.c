#include "propose/model_guess.h"

#include <math.h>

#include "base/exp.h"

#include "sample/logprobs.h"

#define CONFIDENCE_GRADES 10

void model_guess_priors(proposer *source)
{
    for (uint32_t grade = 0; grade < CONFIDENCE_GRADES; grade++)
        source->priors[grade] = 0.25F + 0.7F * (float)grade / (CONFIDENCE_GRADES - 1);
}

bool model_guess_add(proposal *query, baton_token *tokens, const float *logits, uint32_t size,
                     sampler_scratch *scratch, double *chance, baton_error *error)
{
    const proposal_subject *subject = query->subject;
    sampler_history history = {.tokens = tokens,
                               .count = subject->count + query->count,
                               .prompt_count = subject->prompt_count,
                               .choice = subject->choice};
    baton_token token;
    float logprob;
    if (!sampler_pick(subject->rules, scratch, logits, &history, &token, error) ||
        !logprobs_compute(NULL, logits, size, token, &logprob, NULL, 0, error))
        return false;
    uint8_t grade = (uint8_t)fminf(exp_f32(logprob) * CONFIDENCE_GRADES, CONFIDENCE_GRADES - 1);
    tokens[history.count] = token;
    query->tokens[query->count] = token;
    query->grades[query->count++] = grade;
    query->outcome = PROPOSAL_OFFERED;
    *chance *= acceptance_chance(&query->record, grade);
    return true;
}

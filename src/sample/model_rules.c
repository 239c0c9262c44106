#include "sample/model_rules.h"

#include <math.h>
#include <string.h>

#include "sample/transcript.h"

static void ban(token_run tokens, float *scores, uint32_t size)
{
    for (size_t i = 0; i < tokens.count; i++) {
        if ((uint32_t)tokens.tokens[i] < size)
            scores[tokens.tokens[i]] = -INFINITY;
    }
}

/* Bans the run's last token, if the sequence ends with the rest of it. */
static void ban_completion(token_run run, const sampler_history *history, float *scores,
                           uint32_t size)
{
    size_t before = run.count - 1;
    if (before <= history->count && memcmp(run.tokens, history->tokens + history->count - before,
                                           before * sizeof *run.tokens) == 0)
        ban((token_run){run.tokens + before, 1}, scores, size);
}

void model_rules_apply(const token_rules *rules, baton_run end_tokens,
                       const sampler_history *history, const float *logits, float *scores,
                       uint32_t size)
{
    size_t generated = history->count - history->prompt_count;
    size_t opening = transcript_opening_length(&rules->transcript);
    if (generated < opening) {
        transcript_force(&rules->transcript, generated, logits, scores, size);
        return;
    }
    generated -= opening;
    if (rules->second.count > 0 && history->count == 1) {
        for (uint32_t token = 0; token < size; token++)
            scores[token] = (baton_token)token == *rules->second.tokens ? scores[token] : -INFINITY;
        return;
    }
    if (generated == (history->prompt_count == 1 ? rules->second.count : 0))
        ban(rules->not_first, scores, size);
    if (history->count < rules->least_length || generated < rules->least_generated)
        ban((token_run){end_tokens.tokens, end_tokens.count}, scores, size);
    for (size_t i = 0; i < rules->bad_word_count; i++)
        ban_completion(rules->bad_words[i], history, scores, size);
    for (size_t end = rules->unique_ngram; end > 0 && end <= history->count; end++)
        ban_completion(
            (token_run){history->tokens + end - rules->unique_ngram, rules->unique_ngram}, history,
            scores, size);
    if (rules->transcript.first_timestamp > 0)
        transcript_keep_time(&rules->transcript,
                             (baton_run){history->tokens + history->count - generated, generated},
                             scores, size);
}

/* Choosing the next token from a row of logits.
 *
 * Biases, bans and a grammar come first, then the steps that docs/sampling.md describes, then the
 * draw. A tie at a filter's edge goes to the lower id.
 *
 * A sampler holds one request's settings and never changes. The token depends only on those, the
 * logits and the history, so any position can be sampled again, in any order. */
#pragma once

#include "base/threads/thread_pool.h"
#include "model/builder/token_rules.h"
#include "text/grammar/grammar.h"

typedef struct sampler sampler;
/* Working memory, shared by any number of requests. One thread at a time. */
typedef struct sampler_scratch sampler_scratch;

typedef struct {
    uint32_t size; /* Only this many logits are read: a model's spare rows are never sampled. */
    const baton_token *end_tokens; /* Banned by `ignore_eos`. */
    size_t end_count;
    const baton_token *suppressed; /* Always banned. */
    size_t suppressed_count;
    const tokenizer *words;   /* For infill and DRY. It and the end tokens outlive samplers. */
    const token_rules *rules; /* So do these, which may be NULL. A grammar overrides them. */
} sampler_vocabulary;

/* One choice so far. The token being chosen will be at position `count`. */
typedef struct {
    const baton_token *tokens; /* The prompt, then what has been generated. */
    size_t count;
    size_t prompt_count;
    uint32_t choice; /* Among all its request's. */
} sampler_history;

/* Checks the settings and `top_logprobs`, and that some token is left unbanned. The
 * error's field is the one of the HTTP request. Copies what it needs. `seed` stands in for
 * the seed in `params`, which may have none. */
sampler *sampler_create(const baton_params *params, uint64_t seed,
                        const sampler_vocabulary *vocabulary, baton_error *error);
/* NULL when memory runs out. */
sampler *sampler_copy(const sampler *rules);
void sampler_free(sampler *rules);

/* NULL when memory runs out. */
sampler_scratch *sampler_scratch_create(uint32_t vocabulary_size);
void sampler_scratch_free(sampler_scratch *scratch);
/* From now on its passes over a row are spread over these threads, or with NULL are not. */
void sampler_scratch_spread(sampler_scratch *scratch, thread_pool *threads);
thread_pool *sampler_scratch_threads(const sampler_scratch *scratch);

/* Fails, for this request alone, on a logit that is NaN or +infinity, or when all that could be
 * chosen are -infinity. Allocates nothing. */
bool sampler_pick(const sampler *rules, sampler_scratch *scratch, const float *logits,
                  const sampler_history *history, baton_token *token, baton_error *error);
/* The same among the tokens that the grammar allows, and moves the cursor past the choice. */
bool sampler_pick_allowed(const sampler *rules, sampler_scratch *scratch, const float *logits,
                          const sampler_history *history, grammar *syntax, grammar_cursor *cursor,
                          baton_token *token, baton_error *error);
/* After a pick, the logits as biases, penalties and bans left them, before any temperature. */
const float *sampler_last_scores(const sampler_scratch *scratch);
/* After a pick, the logprobs of its draw. Returns how many of `top` it filled. */
uint32_t sampler_last_logprobs(const sampler_scratch *scratch, baton_token token, float *logprob,
                               baton_logprob *top, uint32_t top_count);

/* Log probabilities: the model's own, before any bias, penalty, temperature or filter; or those of
 * the draw that follows them. */
#pragma once

#include "base/error.h"
#include "sample/shortlist.h"

#define LOGPROB_FLOOR (-9999.0f) /* JSON cannot hold -infinity. */

/* Scores `token` among the first `count` logits, and fills `top` with the likeliest
 * MIN(top_count, count) tokens, likeliest and then lowest id first. A token at or past `count`
 * gets the floor. Fails on a logit that is NaN or +infinity, or when all are -infinity.
 * `threads` may be NULL. */
bool logprobs_compute(thread_pool *threads, const float *logits, uint32_t count, baton_token token,
                      float *logprob, baton_logprob *top, uint32_t top_count, baton_error *error);
/* The same by the weights of a list that holds `token`. `top` gets only tokens that could be drawn,
 * and the result is how many. */
uint32_t logprobs_of_draw(const shortlist *tokens, baton_token token, float *logprob,
                          baton_logprob *top, uint32_t top_count);
/* 1, and one more for each token that is likelier. */
uint32_t logprobs_rank(const float *logits, uint32_t count, baton_token token);

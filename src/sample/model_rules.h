/* Applying a model's own rules to the scores, as transformers' `generate` does. No state. */
#pragma once

#include "sample/sampler.h"

/* Sets to -infinity the score of each token that may not come next. */
void model_rules_apply(const token_rules *rules, baton_run end_tokens,
                       const sampler_history *history, const float *logits, float *scores,
                       uint32_t size);

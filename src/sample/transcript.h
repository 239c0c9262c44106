/* The form that a transcript must have, as rules on the next token; see transcript_rules. */
#pragma once

#include "sample/sampler.h"

/* How many tokens come before the text. */
static inline size_t transcript_opening_length(const transcript_rules *rules)
{
    return (rules->languages.count > 0) + rules->forced_count;
}

/* Leaves only the token at this place in the opening. It goes by the model's own logits, so no
 * temperature or ban can change it. */
void transcript_force(const transcript_rules *rules, size_t place, const float *logits,
                      float *scores, uint32_t size);
/* Rules out what may not follow `text`, which is all that came after the opening. It must be the
 * last rule, since it weighs what the others have left. */
void transcript_keep_time(const transcript_rules *rules, baton_run text, float *scores,
                          uint32_t size);

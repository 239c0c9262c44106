/* What a request rules out besides single tokens: all but the allowed ones, and whatever would
 * complete a banned run. It is one block with no pointers, so a copy of its bytes is one too. */
#pragma once

#include "base/error.h"

typedef struct {
    uint32_t mask_words; /* 0 when every token is allowed. */
    uint32_t run_words;  /* After the mask: for each run, its length and then its tokens. */
    uint64_t words[];
} token_bans;

/* Checks `allowed` and `banned`. An error's field is the one of the HTTP request. */
bool bans_measure(const baton_params *params, uint32_t vocabulary_size, size_t *bytes,
                  baton_error *error);
/* Into as many zeroed bytes as were measured. */
void bans_fill(token_bans *bans, const baton_params *params, uint32_t vocabulary_size);
/* Sets to -infinity the score of each token that may not follow the reply so far. */
void bans_apply(const token_bans *bans, baton_run reply, float *scores, uint32_t vocabulary_size);

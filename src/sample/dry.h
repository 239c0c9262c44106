/* DRY ("don't repeat yourself"): a penalty on each token that would lengthen a repeat of earlier
 * tokens, growing exponentially with the repeat. A repeat does not reach back past a breaker, and
 * a token that holds one is never penalised.
 *
 * A request's breakers are one block with no pointers, so a copy of its bytes is one too. */
#pragma once

#include "text/tokenizer/tokenizer.h"

typedef struct dry_breakers dry_breakers;

/* Checks the breakers. There are no bytes while DRY is off. */
bool dry_measure(const baton_params *params, uint32_t vocabulary_size, size_t *bytes,
                 baton_error *error);
/* Into as many zeroed bytes as were measured. It reads the whole vocabulary. */
void dry_fill(dry_breakers *breakers, const baton_params *params, const tokenizer *words,
              uint32_t vocabulary_size);
/* Sets `lengths[t]`, for each token t that would be penalised after `window`, to one more than the
 * length of its longest repeat. They start as 0. Linear in the window. */
void dry_find_repeats(const dry_breakers *breakers, const tokenizer *words, baton_run window,
                      uint32_t allowed_length, uint32_t *lengths);
/* It may be infinite. */
double dry_penalty(const baton_sampling *sampling, uint32_t length);

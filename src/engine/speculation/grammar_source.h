/* What a request's grammar says about guesses. Called on the engine's thread, without the lock. */
#pragma once

#include "propose/proposer.h"

/* A source of the tokens that the grammar forces. NULL when memory runs out. */
proposer *forced_open(baton_engine *engine);
/* A guess_filter whose context is the engine: a token that the grammar forbids is worth no row. */
uint32_t forced_count_allowed(void *context, const proposal *answer);

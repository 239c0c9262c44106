/* What a request's grammar says about guesses. Called on the loop's thread, without the lock. */
#pragma once

#include "engine/state/state.h"
#include "propose/proposer.h"

/* A source of the tokens that must come next. NULL when memory runs out. */
proposer *grammar_source_open(engine_lock *lock);
/* A guess_filter whose context is the lock: a token that the grammar forbids is worth no row. */
uint32_t grammar_filter(void *context, const proposal *answer);

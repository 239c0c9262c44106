/* Finds the tokens that may follow a term, by walking the vocabulary's tries through a table of
 * states that is filled as it is needed. All that it keeps is a cache: a mask depends on the term
 * alone. Owned by a grammar; not thread-safe. */
#pragma once

#include "text/grammar/term/charset.h"
#include "text/grammar/tokens/token_index.h"

#define AUTOMATON_KEPT_MASKS 32

typedef struct {
    term_store *store;
    const token_index *index;
    charset named; /* Tokens that no characters match. */

    /* By state, of which 0 is the dead one. */
    uint16_t (*edges)[256];
    term *terms;
    size_t state_count, edge_capacity, term_capacity;

    uint64_t *masks[AUTOMATON_KEPT_MASKS + 1]; /* The last is for a mask that is not kept. */
    term mask_terms[AUTOMATON_KEPT_MASKS];
    uint64_t mask_uses[AUTOMATON_KEPT_MASKS];
    uint64_t use_count;
} automaton;

void automaton_free(automaton *machine);
/* Drops all that names a term. */
void automaton_forget(automaton *machine);
/* Valid until the next call, and NULL if the store fails. With `drops_space`, a token's leading
 * space is no part of the text. A term_distinct may yet refuse a token of the mask. */
const uint64_t *automaton_mask(automaton *machine, term t, bool drops_space);
/* The exact step that a mask stands for: TERM_NOTHING if the token may not follow. After an end
 * token there is TERM_EMPTY. */
term automaton_step(const automaton *machine, term t, baton_token token, bool drops_space);

/* A request's grammar, and where each of its choices stands in it. It is compiled on the caller's
 * thread; from submission on, only the loop uses it. A cursor moves only with a token
 * that is committed, so pauses and recomputation never touch it. */
#pragma once

#include <stdatomic.h>

#include "text/grammar/grammar.h"

typedef struct {
    grammar *grammar;        /* NULL when the request has none. */
    grammar_cursor *cursors; /* By choice, with or without a grammar. */
} constraint;

/* A model's token index, which the first grammar builds. */
typedef _Atomic(token_index *) shared_token_index;

/* `params` has a batch. Free it whether or not this succeeds. */
bool constraint_compile(constraint *own, const baton_params *params, const tokenizer *words,
                        shared_token_index *shared, baton_error *error);
void constraint_free(constraint *own);

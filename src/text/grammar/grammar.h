/* A compiled grammar, and the tokens that it allows; docs/grammars.md describes the languages.
 *
 * A grammar grows as it is used, so it is for one thread at a time, but what it allows at a cursor
 * never changes. Its work is rationed: compiling has a limit, and each token earns a little more.
 * One that overspends fails for good, so that it cannot hold up the thread that it runs on. */
#pragma once

#include "text/grammar/tokens/token_index.h"

#define GRAMMAR_MAX_BYTES (8 << 20)

typedef struct grammar grammar;

/* A place in a reply. A plain value: copy it to look ahead. */
typedef struct {
    uint32_t rest;
    uint32_t budget_spent;
    bool drops_space; /* The next token's leading space will be no part of the text. */
    bool complete;    /* The text so far matches. */
    bool finished;    /* And nothing can follow it. */
} grammar_cursor;

/* Depends on nothing but its arguments, whatever their bytes. The index must outlive the result.
 * An error's field is "grammar", or the name that the grammar gives the part at fault. */
grammar *grammar_compile(const baton_grammar *source, const token_index *index, baton_error *error);
/* The same, for as long as the monitor allows. */
grammar *grammar_compile_while(baton_monitor monitor, const baton_grammar *source,
                               const token_index *index, baton_error *error);
void grammar_free(grammar *rules);

/* `previous` is the prompt's last token. */
grammar_cursor grammar_start(grammar *rules, baton_token previous);
/* A bit for each token that may come next, valid until the next call; NULL once the grammar has
 * failed. It has all that grammar_advance takes, and a few more only where items must differ. */
const uint64_t *grammar_mask(grammar *rules, grammar_cursor at, baton_error *error);
/* False, and no move, if the token may not come next or the grammar has failed. */
bool grammar_advance(grammar *rules, grammar_cursor *at, baton_token token);
/* Call it between tokens with all the cursors still wanted, at most BATON_MAX_BATCH_CHOICES.
 * Now and then it frees what they do not need; it then changes them, and voids all others. */
void grammar_collect(grammar *rules, grammar_cursor *cursors, size_t count);
/* Fills the error if the grammar has failed. */
bool grammar_is_sound(const grammar *rules, baton_error *error);

/* These two serve guesses. They have a ration of their own, and give up rather than fail. */

/* Tokens for the text that must come next, longest first. The model may cut it otherwise. */
uint32_t grammar_forced(grammar *rules, grammar_cursor at, baton_token *tokens, uint32_t most);
/* How many of the tokens may follow, in a row. */
uint32_t grammar_count_allowed(grammar *rules, grammar_cursor at, const baton_token *tokens,
                               uint32_t count);

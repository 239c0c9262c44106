/* Lark as a term: llguidance's dialect, which OpenAI's custom tools use; see docs/grammars.md. */
#pragma once

#include "text/grammar/term/charset.h"
#include "text/grammar/tokens/marked.h"

typedef struct {
    charset *named;     /* Gets the ids of the tokens that it names. NULL refuses tokens. */
    const char *closer; /* Marked text that would end a match, so none holds it. May be NULL. */
} lark_options;

/* `text` is valid UTF-8. An error gives the line and the column, and has no field. When the store
 * fails, this is true and the caller finds the fault. */
bool lark_compile(term_store *store, const token_index *index, slice text, lark_options options,
                  term *result, baton_error *error);

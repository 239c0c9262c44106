/* GBNF as a term: llama.cpp's dialect, and the functions that docs/grammars.md lists. */
#pragma once

#include "text/grammar/term/charset.h"
#include "text/grammar/tokens/token_index.h"

/* `text` is valid UTF-8. The ids of the tokens that it names between angle brackets are added to
 * `named`. An error has a field only where the grammar gives one. When the store fails, this is
 * true and the caller finds the fault. */
bool gbnf_compile(term_store *store, const token_index *index, const char *text, size_t length,
                  charset *named, term *result, baton_error *error);

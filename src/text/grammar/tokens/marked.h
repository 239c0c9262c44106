/* Marked text: UTF-8 in which the spelling of a control token stands for that token. Chat formats
 * are written in it, so that they need not know which of their markers are tokens. */
#pragma once

#include <string.h>

#include "base/slice.h"
#include "text/grammar/term/term.h"
#include "text/grammar/tokens/token_index.h"

term marked_token_term(term_store *store, baton_token token);
term marked_term(term_store *store, const token_index *index, slice text);
/* The text as it is marked, and also with its tokens spelt out in characters. */
term marked_either_term(term_store *store, const token_index *index, slice text);
/* Any characters in which `stops` does not occur. */
term marked_without_term(term_store *store, term stops);
/* Any characters in which the closer does not occur, even without the whitespace around it. */
term marked_raw_term(term_store *store, const token_index *index, slice closer);
/* Any characters, up to and with the first occurrence of the text. */
term marked_until_term(term_store *store, const token_index *index, slice text);

/* What the two halves of the GBNF reader share. */
#pragma once

#include "text/grammar/ebnf/gbnf.h"
#include "text/grammar/ebnf/reader.h"

/* Skips blanks and comments, and line breaks too if `lines`. */
void gbnf_skip(grammar_reader *in, bool lines);
bool gbnf_read_choice(grammar_reader *in, term *result);
/* After the '@'. */
bool gbnf_read_function(grammar_reader *in, term *result);

/* What the files that read Lark share.
 *
 * A first pass finds the definitions, since a name may be used before its own and %ignore may come
 * last. Rules are then read in turn, and a terminal when it is first used. */
#pragma once

#include "text/grammar/ebnf/reader.h"

/* What a body may hold. */
typedef enum {
    BODY_TERMINAL,
    BODY_NEGATED, /* A terminal, or a part of one, under an odd number of ~. */
    BODY_RULE,
} lark_body;

typedef struct {
    term terms[2]; /* By lark_body. */
    bool known[2];
    bool open; /* It is being read. */
} lark_terminal;

typedef struct {
    grammar_reader in;
    lark_terminal *terminals; /* Beside `in.rules`. */
    uint32_t brackets; /* Open in this definition; a line break inside them does not end it. */
    term skip;         /* A rule for what may stand between terminals, or TERM_NOTHING. */
    term carried;      /* The texts that the closer leaves, or TERM_ANYTHING. */
} lark_compiler;

/* Skips blanks and comments, and line breaks too if `lines`. */
void lark_skip(grammar_reader *in, bool lines);
slice lark_take_name(grammar_reader *in);
bool lark_is_terminal(slice name);
/* Skips to the next alternative, which may be on a later line. False if there is none. */
bool lark_take_bar(grammar_reader *in);
/* After the opening quotation mark or slash. Each takes the rest of the literal. */
bool lark_read_string(grammar_reader *in, term *result);
bool lark_read_regex(grammar_reader *in, lark_body body, term *result);
/* Skips the rest of either. Gives what is between the marks, or no bytes if it is not closed. */
slice lark_take_literal(grammar_reader *in, char mark);
/* False if the module `common` has no such terminal. */
bool lark_common_term(term_store *store, slice name, term *result);

/* A body, up to the end of its line. */
bool lark_read_body(lark_compiler *c, lark_body body, term *result);
/* From the end of a name to the end of its definition. */
bool lark_read_definition(lark_compiler *c, lark_body body, term *result);
/* The terminal, which ends only where it cannot go on. It does not match the empty text. */
term lark_greedy_term(term_store *store, term terminal);

/* Turns lexemes into a tree, by recursive descent. The state is jinja_compile's. */
#pragma once

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

typedef struct {
    guard *guard;
    arena *memory;
    const lexeme *ahead;
    bool in_loop;  /* Whether break and continue are allowed here. */
    uint8_t reads; /* What the macro being parsed has named so far. */
} parser;

/* ---- parse_statement.c ---- */

const node *parse_template(parser *in);

/* ---- parse_expression.c ---- */

node *parser_node(parser *in, node_kind kind);
/* Puts `item` at `*tail`, and returns the tail after it. */
const node **parser_link(const node **tail, node *item);
/* Whether the name or symbol ahead is spelt so. */
bool parser_sees(const parser *in, const char *spelling);
bool parser_take(parser *in, const char *spelling);
void parser_expect(parser *in, const char *spelling);
text parser_expect_name(parser *in);
/* Fails with "expected <wanted>, found <what is ahead>". */
_Noreturn void parser_refuse(parser *in, const char *wanted);

node *parse_expression(parser *in);
/* An expression that does not go on into `if`. */
node *parse_or(parser *in);
/* One item, or a tuple of them if there is a comma. */
node *parse_tuple(parser *in, node *(*parse_item)(parser *));
/* A filter, after its bar. */
node *parse_filter(parser *in, const node *subject);

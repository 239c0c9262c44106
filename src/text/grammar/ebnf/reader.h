/* What the readers of GBNF and Lark share: a place in the text, the names met so far, and the
 * syntax of tokens. */
#pragma once

#include "base/json_reader.h"
#include "text/grammar/term/charset.h"
#include "text/grammar/tokens/marked.h"

#define READER_DEEPEST_GROUP 200

typedef struct {
    slice name;       /* Where it is first mentioned. */
    const char *body; /* Where its definition goes on after the name. NULL until there is one. */
    term rule;
} named_rule;

typedef struct {
    term_store *store;
    const token_index *index;
    charset *named; /* Gets the ids of the tokens between angle brackets. */
    const char *start, *at, *end;
    named_rule *rules; /* On the heap. */
    size_t rule_count, rule_capacity;
    uint32_t depth; /* Of groups. */
    baton_error *error;
} grammar_reader;

/* Both say where the fault is. The macros are false, like error_set. */
void reader_fill_error(const grammar_reader *in, const char *cause);
void reader_blame_name(grammar_reader *in, const char *noun, slice name, const char *cause);
#define reader_refuse(...) (reader_fill_error(__VA_ARGS__), error_false())
#define reader_refuse_name(...) (reader_blame_name(__VA_ARGS__), error_false())

bool reader_take(grammar_reader *in, const char *text);
/* Whether one of the bytes is next. */
bool reader_is_at(const grammar_reader *in, const char *bytes);
/* Letters, digits, hyphens and underscores. May be empty. */
slice reader_take_name(grammar_reader *in);
/* Makes the rule if it is new. Valid until the next call; NULL if the store has failed. */
named_rule *reader_find(grammar_reader *in, slice name);
/* Reads the JSON value up to the next comma or parenthesis that is outside it, or to its own
 * closing bracket. */
bool reader_read_json(grammar_reader *in, json_object **value);
/* At the '<' of "<think>" or "<[12,20-29]>". */
bool reader_read_tokens(grammar_reader *in, bool negated, term *result);

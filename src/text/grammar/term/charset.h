/* Sets of code points, and the terms that spell them. */
#pragma once

#include "text/grammar/term/term.h"

#define CODE_POINT_LAST 0x10FFFFU

typedef struct {
    uint32_t low, high;
} code_range;

/* Start from {0}. Running out of memory or work fails the store that a function is given. */
typedef struct {
    code_range *ranges;
    size_t count, capacity;
} charset;

/* How characters are written. */
typedef enum {
    SPELLING_UTF8,
    SPELLING_JSON, /* Inside a JSON string, escaped only where it must be. */
    SPELLING_COUNT,
} spelling;

void charset_add(term_store *store, charset *set, uint32_t low, uint32_t high);
void charset_add_all(term_store *store, charset *set, const charset *other);
/* A general category such as "Lu", or a class of them such as "L". False if there is none. */
bool charset_add_category(term_store *store, charset *set, const char *name, size_t length);
void charset_add_other_cases(term_store *store, charset *set);
/* Sorts and merges the ranges. */
void charset_tidy(charset *set);
/* Complements the set within 0 to `last`. */
void charset_invert(term_store *store, charset *set, uint32_t last);
void charset_free(charset *set);

/* Any one character of the set, which it frees. Surrogates are left out. */
term charset_finish(term_store *store, charset *set, spelling style);
term charset_range_term(term_store *store, uint32_t low, uint32_t high, spelling style);
/* Exactly this valid UTF-8. */
term charset_text_term(term_store *store, const char *text, size_t length, spelling style);
/* Any one character of a JSON string, escaped in any way that JSON allows. */
term charset_any_json_term(term_store *store);

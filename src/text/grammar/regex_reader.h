/* What the two halves of the reader of regular expressions share. */
#pragma once

#include "base/arena.h"
#include "text/grammar/regex.h"

typedef struct {
    bool ignore_case, dot_all, multiline, verbose, generous;
    bool lenient; /* Never where matching more would let the whole match less. */
} regex_modes;

typedef struct {
    term_store *store;
    const char *start, *at, *end;
    spelling style;
    bool terminal;
    regex_modes modes;
    uint32_t depth;
    arena memory;
    baton_error *error;
} regex_reader;

/* Says where the reader is. Always false. */
static inline bool regex_refuse(regex_reader *in, const char *cause)
{
    return error_invalid(in->error, NULL, "%s at offset %td", cause, in->at - in->start);
}

bool regex_take(regex_reader *in, const char *text);
/* Adds what the next character, escape, class or dot matches. */
bool regex_read_set(regex_reader *in, charset *set);

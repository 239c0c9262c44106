/* What the parts of the reader of regular expressions share. */
#pragma once

#include "base/arena.h"
#include "text/grammar/term/regex.h"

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

/* A part that holds an assertion, or a plain one beside it. */
typedef enum {
    PART_TERM,
    PART_START,
    PART_END,
    PART_BOUNDARY,
    PART_NOT_BOUNDARY,
    PART_AHEAD,
    PART_NOT_AHEAD,
    PART_BEHIND, /* Only read to be passed over. */
    PART_REPEAT,
    PART_LONG_REPEAT, /* Of a part whose only assertions are anchors. */
    PART_RUN,         /* A repeat of one guarded character up to the end, as in ((?!--).)*$. */
    PART_SEQUENCE,
    PART_CHOICE,
} part_kind;

typedef struct part {
    part_kind kind;
    term plain;    /* For a run: any character. For a long repeat: a round that meets no anchor. */
    bool generous; /* For a boundary; see regex_options. */
    count_range count;
    const struct part *inner;    /* The last, where there are several. */
    const struct part *previous; /* In the sequence or choice that holds this. */
} part;

/* Says where the reader is. Always false. */
static inline bool regex_refuse(regex_reader *in, const char *cause)
{
    return error_invalid(in->error, NULL, "%s at offset %td", cause, in->at - in->start);
}

bool regex_take(regex_reader *in, const char *text);
/* Adds what the next character, escape, class or dot matches. */
bool regex_read_set(regex_reader *in, charset *set);
/* The term for the whole expression (regex_build.c). */
term regex_build(term_store *store, const part *whole, regex_options options);

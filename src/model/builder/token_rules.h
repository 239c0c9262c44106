/* What a model's generation settings rule out, going by the sequence so far. The model owns it. */
#pragma once

#include "text/tokenizer/tokenizer.h"

/* The form of a transcript: an opening, and then text, perhaps between timestamps. */
typedef struct {
    token_run languages;   /* If there are any, it opens with the likeliest... */
    baton_token forced[2]; /* ...and then with these. */
    uint32_t forced_count;
    baton_token end;             /* Ids below this are text... */
    baton_token first_timestamp; /* ...and from this on timestamps. 0 if it is to have none. */
    uint32_t latest_start;       /* The first timestamp is at most this many after that. */
} transcript_rules;

/* All zeros rules out nothing. */
typedef struct {
    const token_run *bad_words; /* No token may complete one. None is empty. */
    size_t bad_word_count;
    token_run not_first;         /* These may not open the reply. */
    token_run second;            /* If it has a token, that must follow a sequence of only one. */
    uint32_t least_length;       /* No end token comes before the sequence is this long... */
    uint32_t least_generated;    /* ...nor before the reply is. */
    uint32_t unique_ngram;       /* No run of this many tokens comes twice. */
    transcript_rules transcript; /* A request's own. To the other rules, its opening is prompt. */
} token_rules;

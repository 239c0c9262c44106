/* What a tokenizer is made of, whichever file it came from. The loaders fill it in; encode.c reads
 * it from top to bottom:
 *
 *     text -> added tokens -> normalise -> split -> merge -> tokens
 *
 * A segment is the text between two added tokens, and a word is what splitting makes of it. */
#pragma once

#include "text/tokenizer/added.h"
#include "text/tokenizer/merge.h"
#include "text/tokenizer/split.h"

#define FRAME_MAX_TOKENS 4

typedef enum {
    PREFIX_NEVER,
    PREFIX_FIRST, /* Only the segment that opens the text. */
    PREFIX_EVERY,
} space_prefix;

typedef struct {
    baton_token tokens[FRAME_MAX_TOKENS];
    uint32_t count;
} token_frame;

struct tokenizer {
    vocabulary vocabulary;
    added_index added;

    bool nfc;
    space_prefix prefix; /* Which segments get a space in front... */
    bool prefix_doubles; /* ...even if they open with one. */

    splitter splitter;

    merge_table merges;
    bool whole_words;    /* A word that is in the vocabulary skips merging. */
    baton_token unknown; /* For text that has no tokens. With TOKEN_NONE, that is dropped. */
    bool fuse_unknown;   /* One unknown token stands for a whole run. */

    token_frame opening; /* What `add_special` puts before and after the text. */
    token_frame closing;
    baton_token bos;
    baton_token eos;
};

/* An empty description, or NULL. */
tokenizer *tokenizer_create(baton_error *error);
/* A loader's last step, once the vocabulary is sealed and the rest is filled in. */
bool tokenizer_finish(tokenizer *t, baton_error *error);

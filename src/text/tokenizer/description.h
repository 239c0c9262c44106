/* What a tokenizer is made of, whichever file it came from. The loaders fill it in; encode.c reads
 * it from top to bottom:
 *
 *     text -> added tokens -> normalise -> added tokens -> split -> cut words -> tokens
 *
 * A segment is the text between two added tokens, and a word is what splitting makes of it. */
#pragma once

#include "text/tokenizer/added.h"
#include "text/tokenizer/merge.h"
#include "text/tokenizer/normalise.h"
#include "text/tokenizer/split.h"
#include "text/tokenizer/unigram.h"
#include "text/tokenizer/wordpiece.h"

#define FRAME_MAX_TOKENS 4
#define SENTINEL_OPENING "<extra_id_" /* Of the tokens that mark gaps in T5's text. */

typedef enum {
    PREFIX_NEVER,
    PREFIX_FIRST, /* Only the segment that opens the text. */
    PREFIX_EVERY,
} space_prefix;

typedef struct {
    baton_token tokens[FRAME_MAX_TOKENS];
    uint32_t count;
} token_frame;

/* opening, first text, middle, second text, closing */
typedef struct {
    bool exists;
    token_frame opening;
    token_frame middle;
    token_frame closing;
    bool is_typed;            /* The second text has token type 1... */
    uint32_t middle_of_first; /* ...as has all that follows this many of the middle's tokens. */
} pair_frame;

/* How a word becomes tokens. */
typedef enum {
    WORDS_MERGED,
    WORDS_WORDPIECE,
    WORDS_UNIGRAM,
} word_model;

struct tokenizer {
    vocabulary vocabulary;
    added_index added;

    normaliser normaliser;
    added_index normalised; /* The added tokens that are looked for in normalised text. */
    bool joins_words; /* Whitespace only parts words: a run is one space, and none at the ends. */
    space_prefix prefix; /* Which segments get a space in front... */
    bool prefix_doubles; /* ...even if they open with one. */

    splitter splitter;
    bool splits_at_whitespace; /* That is all that the first rule does. */

    word_model words;
    merge_table merges;
    unigram_table unigram;
    size_t longest_word; /* For WordPiece, in characters. */
    bool whole_words;    /* A word that is in the vocabulary skips merging. */
    baton_token unknown; /* For text that has no tokens. With TOKEN_NONE, that is dropped. */
    bool fuse_unknown;   /* One unknown token stands for a whole run. */

    token_frame opening; /* What `add_special` puts before and after the text. */
    token_frame closing;
    pair_frame pair;
    baton_token bos;
    baton_token eos;
};

/* An empty description, or NULL. */
tokenizer *tokenizer_create(baton_error *error);
/* Cuts words by WordPiece. Call it before the vocabulary is sealed. */
void tokenizer_use_wordpiece(tokenizer *t);
/* BERT's frames: start A separator, and start A separator B separator with token types. Without
 * types they are RoBERTa's, which has two separators between the texts. */
void tokenizer_frame_as_bert(tokenizer *t, baton_token start, baton_token separator, bool is_typed);
/* A loader's last step, once the vocabulary is sealed and the rest is filled in. */
bool tokenizer_finish(tokenizer *t, baton_error *error);

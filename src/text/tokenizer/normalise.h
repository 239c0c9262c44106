/* What is done to a segment's characters before it is split: a list of steps, each a pass over
 * the text. Owned by a tokenizer. */
#pragma once

#include "text/tokenizer/character_map.h"

#define NORMALISER_MAX_STEPS 12

typedef enum {
    NORMALISE_NFC,
    NORMALISE_NFD,
    NORMALISE_BY_MAP,
    NORMALISE_CLEAN,            /* Drops control characters, and makes all whitespace a space. */
    NORMALISE_SPACE_IDEOGRAPHS, /* Each Chinese character becomes a word. */
    NORMALISE_DROP_ACCENTS,     /* Marks that take no space. */
    NORMALISE_DROP_MARKS,
    NORMALISE_LOWERCASE,
    NORMALISE_STRIP_LEFT,
    NORMALISE_STRIP_RIGHT,
    NORMALISE_SQUEEZE, /* A run of spaces becomes one. */
} normalise_step;

/* Start from {0}. */
typedef struct {
    normalise_step steps[NORMALISER_MAX_STEPS];
    uint32_t count;
    character_map map;
} normaliser;

bool normaliser_add(normaliser *n, normalise_step step, baton_error *error);

/* BERT's options, which stand for steps in a fixed order. */
typedef struct {
    bool clean;
    bool space_ideographs;
    bool drop_accents;
    bool lowercase;
} bert_normalisation;

bool normaliser_add_bert(normaliser *n, bert_normalisation options, baton_error *error);
void normaliser_free(normaliser *n);

/* Rewrites the valid UTF-8 in `text`, with `spare` to work in; the two may be exchanged. */
bool normaliser_run(const normaliser *n, buffer *text, buffer *spare, baton_error *error);

/* Unicode's White_Space property. */
bool character_is_whitespace(int32_t character);
/* Appends the words with one space between them, unless the second opens with SPACE_MARK. */
void whitespace_join_words(buffer *out, const char *text, size_t length);
/* The first byte from `at` on that is no whitespace, or `end`. */
size_t whitespace_skip(const char *text, size_t at, size_t end);
/* Where the whitespace starts that ends at `at`; `start` at the least. */
size_t whitespace_skip_back(const char *text, size_t start, size_t at);

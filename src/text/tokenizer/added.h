/* Finding added and control tokens in text, all of them in one pass. Owned by a tokenizer. */
#pragma once

#include "base/arena.h"
#include "text/tokenizer/normalise.h"
#include "text/tokenizer/vocabulary.h"

typedef struct {
    const uint8_t *spelling; /* The vocabulary's, or the index's own. */
    uint32_t length;
    baton_token token;
} added_token;

/* In byte order, so the tokens that share a prefix are neighbours: a trie without nodes. */
typedef struct {
    added_token *tokens;
    uint32_t first[257]; /* Tokens that open with byte b run from first[b] up to first[b + 1]. */
    bool is_normalised;
    arena spellings;
} added_index;

typedef struct {
    baton_token token;
    size_t start; /* The bytes that it replaces, with any whitespace that it strips. */
    size_t end;
} added_match;

/* `v` is sealed, and outlives the index. With a normaliser, the index finds the tokens that are
 * matched in its output; with NULL, the others. Free it whether or not this succeeds. */
bool added_index_build(added_index *index, const vocabulary *v, const normaliser *n,
                       baton_error *error);
void added_index_free(added_index *index);

/* The leftmost, then longest, token at or after `from` that the text's options allow. `*range` is
 * a cursor into the plain ranges: start it at 0, and never move `from` back. */
bool added_find(const added_index *index, const vocabulary *v, const baton_text *text, size_t from,
                size_t *range, added_match *match);
/* Makes a marker of each token found in `source`, other than words and whitespace. */
void added_mark(const added_index *index, vocabulary *v, const char *source);

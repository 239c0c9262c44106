/* A vocabulary, arranged for finding all the tokens that a grammar allows. It never changes, and
 * all grammars of a model share it. The tokenizer must outlive it.
 *
 * Most tokens are plain: a few whole characters, none of which ends a string or opens a tag. Where
 * any plain text may follow they are allowed all at once, and only the others are looked at. */
#pragma once

#include "text/tokenizer/tokenizer.h"

#define PLAIN_MOST_CHARACTERS 16

/* A trie's nodes are in depth-first order, without the root. */
typedef struct {
    uint32_t after;    /* The first node that is not below this one. */
    baton_token token; /* TOKEN_NONE if no token ends here. */
    uint16_t depth;    /* From 0. */
    uint8_t byte;
    uint8_t characters; /* In the longest plain token from here down; 255 in other tries. */
} trie_node;

typedef struct {
    trie_node *nodes;
    uint32_t count;
} token_trie;

typedef struct {
    baton_token token;
    baton_token in_trie; /* Has the same bytes. */
} token_twin;

typedef struct {
    const tokenizer *words;
    uint32_t size;
    uint32_t mask_words; /* A mask has a bit for each token. */
    token_trie plain, other, control;
    uint64_t *plain_masks; /* For each count from 0 on, the plain tokens of at most that length. */
    token_twin *twins;
    size_t twin_count;
    baton_token *end_tokens; /* They are in no trie of text. */
    size_t end_count;
} token_index;

/* NULL when memory runs out. */
token_index *token_index_create(const tokenizer *words);
void token_index_free(token_index *index);

/* The longest token that the text starts with, or TOKEN_NONE and a length of 0. */
baton_token token_trie_match(const token_trie *trie, const char *text, size_t length,
                             size_t *matched);

static inline bool ascii_is_plain(uint8_t byte)
{
    return byte >= ' ' && byte != '"' && byte != '\\' && byte != '<';
}

static inline void mask_put(uint64_t *mask, uint32_t token, bool allowed)
{
    mask[token / 64] = (mask[token / 64] & ~(UINT64_C(1) << token % 64)) | (uint64_t)allowed
                                                                               << token % 64;
}

static inline bool mask_has(const uint64_t *mask, uint32_t token)
{
    return mask[token / 64] >> token % 64 & 1;
}

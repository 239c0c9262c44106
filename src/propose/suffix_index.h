/* A growing run of tokens, in which to find where the end of another run has occurred before.
 * Adding a token and finding a match each take a bounded time. */
#pragma once

#include "baton.h"

#define SUFFIX_BREAK (-1) /* Between two texts: no match or guess crosses it. */
#define SUFFIX_LONGEST 96 /* Matches are not measured beyond this. */
#define SUFFIX_LEVELS 2
/* At most, for a token: itself, and at each level a link and two buckets. */
#define SUFFIX_BYTES_EACH ((1 + 3 * SUFFIX_LEVELS) * sizeof(uint32_t))

typedef struct {
    baton_token *tokens;
    uint32_t count;
    uint32_t bucket_mask;
    /* For two lengths of n-gram, the positions that follow one, chained by its hash from the
     * newest back. 0 ends a chain. */
    uint32_t *newest[SUFFIX_LEVELS];
    uint32_t *older[SUFFIX_LEVELS];
} suffix_index;

typedef struct {
    uint32_t next;   /* The position after the match, which holds a token. */
    uint32_t length; /* 0 when there is none. */
    bool contested;  /* A match about as long goes on with another token. */
} suffix_match;

/* `expected` sizes the hash tables. False when memory runs out; free it either way. */
bool suffix_index_init(suffix_index *index, size_t capacity, size_t expected);
void suffix_index_free(suffix_index *index);
void suffix_index_add(suffix_index *index, const baton_token *tokens, uint32_t count);

/* How many of the last tokens of `text` stand just before `next`. */
uint32_t suffix_index_measure(const suffix_index *index, uint32_t next, const baton_token *text,
                              uint32_t count);
/* The longest match of two tokens or more. Of equals, the one that ends at `favourite` (which may
 * be anything), or else the newest. */
suffix_match suffix_index_find(const suffix_index *index, const baton_token *text, uint32_t count,
                               uint32_t favourite);

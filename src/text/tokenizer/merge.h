/* Byte-pair merging: the rules, owned by a tokenizer, and applying them to one word. Merging by
 * SentencePiece's scores is the same thing, with the rules worked out from the vocabulary. */
#pragma once

#include "base/monitor.h"
#include "text/tokenizer/vocabulary.h"

typedef struct {
    baton_token left;
    baton_token right;
    baton_token result;
    uint32_t rank; /* The lowest goes first; among equals, the leftmost. */
} merge_rule;

/* Start from {0}, add the rules from a sealed vocabulary, then seal. */
typedef struct {
    merge_rule *rules;
    size_t count;
    size_t capacity;
    uint32_t *slots; /* Open addressing by pair: a rule's index plus 1, or 0. */
    size_t slot_mask;
} merge_table;

/* Adds a rule that ranks after those so far. */
bool merge_table_add_pair(merge_table *table, const vocabulary *v, const char *left,
                          size_t left_length, const char *right, size_t right_length,
                          baton_error *error);
/* The same, from "left right". */
bool merge_table_add_line(merge_table *table, const vocabulary *v, const char *line, size_t length,
                          baton_error *error);
/* Adds every way of making this token from two others. A higher score goes first. */
bool merge_table_add_scored(merge_table *table, const vocabulary *v, baton_token token, float score,
                            baton_error *error);
bool merge_table_seal(merge_table *table, baton_error *error);
void merge_table_free(merge_table *table);

/* Working memory for one thread, kept from word to word. Start from {0}. */
typedef struct {
    struct merge_link *links;
    size_t link_capacity;
    uint64_t *queue;
    size_t queue_count;
    size_t queue_capacity;
} merge_scratch;

/* Merges a word's tokens in place, in O(n log n), never into a reserved token. `*count` is below
 * 2^31. False when memory runs out, or the pacer refuses. */
bool merge_word(const merge_table *table, const vocabulary *v, merge_scratch *scratch, pacer *pace,
                baton_token *tokens, size_t *count);
void merge_scratch_free(merge_scratch *scratch);

/* Unigram: a word is cut into the pieces whose scores have the highest sum. The scores are owned
 * by a tokenizer. */
#pragma once

#include "base/monitor.h"
#include "text/tokenizer/vocabulary.h"

/* Start from {0}. */
typedef struct {
    double *scores; /* By token. */
    double lowest;
} unigram_table;

/* Every score starts at 0. */
bool unigram_table_init(unigram_table *table, const vocabulary *v, baton_error *error);
void unigram_table_set(unigram_table *table, baton_token token, double score);
void unigram_table_free(unigram_table *table);

/* Working memory for one thread, kept from word to word. Start from {0}. */
typedef struct {
    struct unigram_path *paths;
    size_t capacity;
} unigram_scratch;

/* Writes at most one token for each byte of a word: one `unknown` for each run of characters that
 * are in no piece. False when memory runs out, or the pacer refuses. */
bool unigram_cut(const unigram_table *table, const vocabulary *v, unigram_scratch *scratch,
                 pacer *pace, baton_token unknown, const char *word, size_t length,
                 baton_token *tokens, size_t *count);
void unigram_scratch_free(unigram_scratch *scratch);

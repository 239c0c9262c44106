/* Embedding a row's last few tokens by their hashes. */
#pragma once

#include "compute/parts/declaration.h"

#define NGRAM_MAX_LENGTH (SPAN_HISTORY + 1)
#define NGRAM_MAX_HEADS 32

/* The heads are dealt equally among the lengths from 2 to `length`. An n-gram's hash is the
 * exclusive or of token * multiplier over its tokens, the row's own first. Each head has a stretch
 * of the table, after that of the head before, and takes the row that the hash gives modulo its
 * size. The output is those rows side by side, times `scale`.
 *
 * `separator` stands for the tokens before the sequence's start, and for those before an earlier
 * one of itself. */
typedef struct {
    const weight *shards; /* The table, in parts. All but the last have as many rows. */
    uint32_t shard_count;
    uint32_t length;
    uint32_t heads;
    baton_token separator;
    uint64_t multipliers[NGRAM_MAX_LENGTH];
    uint32_t sizes[NGRAM_MAX_HEADS];
    float scale;
    value_id output;
} ngram_op;

/* Its rows are read where they lie, on the host, so every backend calls this. */
void ngram_look_up(const ngram_op *ngram, const step_row *row, float *output);

/* An indexer, which picks the groups of positions that a row attends to; see selection.h. */
#pragma once

#include "compute/parts/selection.h"

/* A row that ends a group norms its `key`, turns it as at the group's first position, and stores it
 * as the group's entry. Each row then selects the entries with the highest
 *
 *     score = the sum over its heads of weight * max(0, query . entry)
 *
 * or all that it sees, if they are few enough. On the CPU the earlier one wins a tie. `query` and
 * `key` are overwritten. */
typedef struct {
    value_id query;
    value_id key;
    value_id weights; /* One for each head... */
    bool weighted;    /* ...or else they are all 1. */
    uint32_t heads;
    uint32_t size;
    row_norm query_norm;
    row_norm key_norm;
    const rope *rope; /* May be NULL. It has no `when_long`. */
    selection output;
} select_op;

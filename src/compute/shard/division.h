/* Dealing rows and heads to the ranks of a tensor split. */
#pragma once

#include "baton.h"

#define MAX_RANKS BATON_MAX_STAGES

typedef struct {
    uint32_t count;
    uint32_t shares[MAX_RANKS]; /* Of the work, against their sum. None is 0. */
} rank_shares;

typedef struct {
    uint32_t first;
    uint32_t end;
} index_range;

static inline uint32_t range_size(index_range range)
{
    return range.end - range.first;
}

/* Which of some items each rank has. They rise with the rank, leave none out and are never empty,
 * so with fewer items than ranks, neighbours have the same one. */
typedef struct {
    uint32_t count;
    index_range parts[MAX_RANKS];
} division;

division divide_items(const rank_shares *ranks, uint32_t items);
/* In whole panels of the kernels, where there are enough. */
division divide_rows(const rank_shares *ranks, uint32_t rows);
/* Each rank gets query heads of the KV heads that divide_items gives it, and as many for each. */
division divide_queries(const rank_shares *ranks, uint32_t heads, uint32_t kv_heads);

/* From items to their elements. */
division division_scale(division items, uint32_t item_size);
bool division_equals(const division *one, const division *other);
/* Whether every rank has everything. */
bool division_is_whole(const division *items);

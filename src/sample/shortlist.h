/* The tokens still in the running, narrowed in linear time and without sorting. Tokens rank by
 * score, and then by lower id. The caller owns the arrays. */
#pragma once

#include "sample/row_parts.h"

typedef struct {
    uint32_t *ids;  /* Ascending. */
    float *weights; /* By place in `ids`. */
    uint32_t count;
    thread_pool *threads; /* For passes over a long list, or NULL. */
} shortlist;

/* Appends `count` ids in a row, each with a weight of 1. */
void shortlist_add(shortlist *list, uint32_t first_id, uint32_t count);
/* Gives each token the weight of its score, as row_weigh does. `scores` is indexed by id. */
void shortlist_weigh(shortlist *list, const float *scores, float peak, float temperature);
double shortlist_total(const shortlist *list);
void shortlist_drop_lighter(shortlist *list, float least_weight);
/* Keeps the fewest best-ranked tokens whose weights reach `goal`, or all if they never do.
 * `scores` is indexed by id. */
void shortlist_keep_best(shortlist *list, const float *scores, double goal);
/* The id at `fraction` (0 up to 1) of the way through the weights, of which one is positive. */
uint32_t shortlist_draw(const shortlist *list, double fraction);

/* The best few of many scored numbers, which are offered in rising order. Of equal scores the lower
 * number is better, so the result does not depend on how the numbers were dealt among lists. */
#pragma once

#include "base/numeric.h"

/* Compares as the score does, and then as the number's complement. */
typedef uint64_t candidate;

/* Start with no `count` and no `bar`. */
typedef struct {
    uint32_t wanted;
    uint32_t count;
    candidate bar;    /* Any that is below this has lost. */
    candidate *items; /* By rising number. These two have shortlist_room. */
    candidate *spare;
} shortlist;

static inline size_t shortlist_room(uint32_t wanted)
{
    return 2 * (size_t)wanted;
}

/* Even a NaN has its place in the order. */
static inline candidate candidate_of(float score, uint32_t number)
{
    uint32_t bits = float_to_bits(score);
    return (candidate)(bits >> 31 ? ~bits : bits | 1U << 31) << 32 | ~number;
}

static inline uint32_t candidate_number(candidate item)
{
    return ~(uint32_t)item;
}

/* Drops all but the `wanted` best. */
void shortlist_cut(shortlist *list);

static inline void shortlist_offer(shortlist *list, candidate item)
{
    if (item < list->bar)
        return;
    list->items[list->count++] = item;
    if (list->count == shortlist_room(list->wanted))
        shortlist_cut(list);
}

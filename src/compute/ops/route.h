/* Choosing the experts of a mixture. */
#pragma once

#include "compute/parts/declaration.h"

#define MAX_EXPERTS 1024

/* What makes a score into an affinity. */
typedef enum {
    AFFINITY_SOFTMAX,
    AFFINITY_SIGMOID,
    AFFINITY_ROOT_SOFTPLUS,
} affinity_kind;

/* Chooses the experts with the highest affinities, the lower number winning a tie. Their shares are
 * their affinities. Whatever the scores, a row gets `chosen` different experts. */
typedef struct {
    value_id scores; /* One for each expert. */
    uint32_t count;
    uint32_t chosen;
    affinity_kind affinity;
    const weight *bias; /* Added to each affinity, only for choosing. NULL with a softmax. */
    /* With more than one, the experts lie in so many equal groups, and only those of the best
     * `groups_chosen` take part. A group is as good as the sum of its best two, or with a softmax
     * as its best one. */
    uint32_t groups;
    uint32_t groups_chosen;
    bool renormalise;     /* The shares are divided by their sum... */
    float epsilon;        /* ...plus this, which a softmax does not need. */
    float scale;          /* Multiplies every share. 0 for none. */
    const weight *scales; /* Multiplies each expert's share. May be NULL. */
    /* Both are `chosen` wide, the best first. A backend may keep the ids as integers, so only an op
     * that takes ids may read them. */
    value_id ids;
    value_id shares;
    /* Nothing is chosen: an OP_EMBED has left different experts' numbers in `ids`. */
    bool ids_are_given;
} route_op;

/* How many of a group's experts decide how good it is. */
static inline uint32_t route_group_leaders(const route_op *route)
{
    return route->affinity == AFFINITY_SOFTMAX || route->groups == route->count ? 1 : 2;
}

/* Choosing the experts of a mixture. */
#pragma once

#include "compute/parts/declaration.h"

#define MAX_EXPERTS 1024

/* Chooses the experts with the highest scores, the lower number winning a tie. Their shares are the
 * softmax of the scores. Whatever the scores, a row gets `chosen` different experts. */
typedef struct {
    value_id scores; /* One for each expert. */
    uint32_t count;
    uint32_t chosen;
    bool renormalise;     /* The softmax is over the chosen experts alone. */
    const weight *scales; /* Multiplies each expert's share. May be NULL. */
    /* Both are `chosen` wide, the best first. A backend may keep the ids as integers, so only an op
     * that takes ids may read them. */
    value_id ids;
    value_id shares;
} route_op;

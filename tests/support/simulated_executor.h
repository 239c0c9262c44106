/* An executor whose model is two layers of hashing. A row's one logit depends on the KV of every
 * earlier position, read through the page table, so a wrong, stale or unwritten page changes it.
 * A layer with a window and one with recurrent state may come before them. */
#pragma once

#include "exec/executor.h"

#define SIMULATED_MAX_WINDOW 80

typedef struct {
    uint32_t window; /* 0 for none. */
    bool recurrent;
} simulated_shape;

/* The same model without pages: the state after some tokens. Start from {0} and a shape. */
typedef struct {
    simulated_shape shape;
    bool is_long; /* As in step_span: it changes every position's values. */
    uint32_t count;
    uint32_t sums[2];
    uint32_t recent[SIMULATED_MAX_WINDOW]; /* A ring of the window's values. */
    uint32_t recent_sum;
    uint32_t state;
} simulated_history;

/* Takes the next token and returns the logit of its row. */
float simulated_history_push(simulated_history *history, baton_token token);

/* It fails the test on a step beyond the limits, or one that writes a position twice. Of a
 * thousand polls, about `losses` lose the state and 200 have no result yet. */
executor *simulated_executor_open(step_limits limits, uint32_t depth, uint32_t losses,
                                  uint64_t seed);
/* Gives a new executor these layers. Its groups are then the paged one, and those that follow. */
void simulated_executor_shape(executor *interface, simulated_shape shape);

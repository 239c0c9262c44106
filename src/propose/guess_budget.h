/* Which guesses are worth their rows: those that make the step's expected tokens, over its
 * expected time, greatest. */
#pragma once

#include "baton.h"
#include "propose/step_cost.h"

/* One sequence's guesses. */
typedef struct {
    uint32_t count;
    float chances[BATON_MAX_PROPOSAL]; /* That each is accepted, with all those before it. */
    uint32_t taken;                    /* The result. */
} guess_run;

typedef struct {
    const step_cost *cost;
    uint32_t rows;     /* In the step without any guess. At least 1. */
    uint32_t max_rows; /* At most COST_MAX_ROWS. */
    /* What guesses that have yet to be made will cost: in all, and for each of the longest run. */
    double call_ms;
    double token_ms;
} guess_budget;

/* Sets each `taken`, and returns the expected tokens a millisecond. */
double guess_budget_choose(guess_run *runs, uint32_t count, const guess_budget *terms);

/* Runs of a prompt whose rows of the stream are given, not looked up. An encoder makes them,
 * as from the pieces of an image; the scheduler knows only where they go. */
#pragma once

#include "compute/step.h"

/* Jobs with the same input share these. Their owner fills them in, when they are wanted. */
typedef struct {
    float *values; /* NULL until then. */
    bool wanted;
} given_rows;

typedef struct {
    uint32_t position;
    uint32_t rows;
    /* If not 0, the rows are a grid this wide. RoPE turns each by its place in it, and the text
     * after it goes on from the grid's longer side. */
    uint32_t columns;
    given_rows *source;
} given_run;

/* In the order of their positions. Their tokens are the complements of placeholders, and no others
 * are negative. */
typedef struct {
    const given_run *items;
    uint32_t count;
} given_runs;

/* Whether all that a sequence needs from this position on is there. */
bool given_are_ready(given_runs runs, uint32_t position);
/* Makes what is not there wanted. */
void given_demand(given_runs runs, uint32_t position);
/* For a span that may not end inside a run: its rows up to that run. If the span starts in the run,
 * that is none, or with `may_grow` the rest of the run. */
uint32_t given_fit_span(given_runs runs, uint32_t position, uint32_t rows, bool may_grow);
/* How many of the span's rows are given. */
uint32_t given_count_rows(given_runs runs, const step_span *span);
/* Copies those rows, and returns where they end. */
float *given_copy_rows(given_runs runs, const step_span *span, size_t width, float *out);

static inline bool given_have_grids(given_runs runs)
{
    return runs.count > 0 && runs.items->columns > 0;
}

step_place given_place_of(given_runs runs, uint32_t position);

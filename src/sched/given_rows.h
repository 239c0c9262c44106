/* Runs of a prompt whose rows of the stream are given, not looked up: the pieces of images. */
#pragma once

#include "compute/step.h"

/* Jobs with the same image share these. Their owner fills them in, when they are wanted. */
typedef struct {
    float *values; /* NULL until then. */
    bool wanted;
} inset_rows;

typedef struct {
    uint32_t position;
    uint32_t rows;
    /* If not 0, the rows are a grid this wide. RoPE turns each by its place in it, and the text
     * after it goes on from the grid's longer side. */
    uint32_t columns;
    inset_rows *source;
} job_inset;

/* In the order of their positions. Their tokens are negative, and no others are. */
typedef struct {
    const job_inset *items;
    uint32_t count;
} inset_list;

/* Whether all that a sequence needs from this position on is there. */
bool insets_are_ready(inset_list insets, uint32_t position);
/* Makes what is not there wanted. */
void insets_demand(inset_list insets, uint32_t position);
/* How many of the span's rows are given. */
uint32_t insets_count_rows(inset_list insets, const step_span *span);
/* Copies those rows, and returns where they end. */
float *insets_copy_rows(inset_list insets, const step_span *span, size_t width, float *out);

static inline bool insets_have_grids(inset_list insets)
{
    return insets.count > 0 && insets.items->columns > 0;
}

step_place insets_place_of(inset_list insets, uint32_t position);

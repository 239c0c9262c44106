/* Which of a ring's processes make a stage together. They are neighbours, and the first of them,
 * rank 0, speaks for the stage. A process learns this from its command line, as "2,2,1". */
#pragma once

#include "baton.h"

#define RING_SHAPE_BYTES (3 * BATON_MAX_STAGES + 1)

typedef struct {
    uint32_t stage_count;
    uint32_t ranks[BATON_MAX_STAGES];
} ring_shape;

typedef struct {
    uint32_t number; /* In the ring... */
    uint32_t count;  /* ...of this many processes. */
    uint32_t rank;   /* In its stage... */
    uint32_t ranks;  /* ...of this many. */
} ring_place;

uint32_t ring_shape_processes(const ring_shape *shape);
void ring_shape_write(const ring_shape *shape, char text[RING_SHAPE_BYTES]);
/* False if the text is no shape, or has no such process. */
bool ring_place_read(const char *shape, uint32_t number, ring_place *place);

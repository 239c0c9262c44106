/* Cutting what a model wrote for one window into segments, at its timestamps. Times count the
 * window's rows. */
#pragma once

#include "baton.h"

typedef struct {
    baton_run text; /* With its timestamps. */
    baton_token first_timestamp;
    uint32_t rows; /* Of the window, as far as the recording goes. */
} window_text;

typedef struct {
    baton_run tokens;
    uint32_t start;
    uint32_t end;
} window_segment;

/* The segment from token `*at` on, which is moved past it. False when no whole one is left. */
bool segment_next(const window_text *window, size_t *at, window_segment *segment);
/* The row at which a segment starts that the window cuts short, so that the next must hear it
 * again. 0 if there is none. */
uint32_t segment_left_over(const window_text *window);

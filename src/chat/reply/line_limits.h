/* Ends a reply at the start of a line that is indented too little, or at the end of one once its
 * time is up. Editors ask for both when they complete code. */
#pragma once

#include "baton.h"

/* {0} ends nothing. */
typedef struct {
    int64_t least_indent; /* Spaces and tabs, on every line but the first. */
    int64_t most_ms;      /* From the first token. */
} line_limits;

/* One choice's. Start from {0}. */
typedef struct {
    double started_ms;
    bool indenting; /* A line has begun, and has only blanks so far... */
    int64_t indent; /* ...this many. */
} line_state;

/* Takes the text of each token in turn. True if the reply ends here, with `*length` of it. */
bool line_limits_reached(const line_limits *limits, line_state *state, const char *text,
                         size_t *length);

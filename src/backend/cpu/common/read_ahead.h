/* A thread that moves weights into and out of the page cache, which can keep it waiting for the
 * disk. These are only hints: any that find its queue full are dropped. One thread may post. */
#pragma once

#include "base/error.h"
#include "compute/parts/weight.h"

typedef struct read_ahead read_ahead;

typedef enum {
    HINT_REQUEST,
    HINT_EVICT,
} read_hint;

read_ahead *read_ahead_open(baton_error *error);
/* Takes NULL. */
void read_ahead_close(read_ahead *reader);
/* Hints are carried out in order, some time after the next read_ahead_flush. */
void read_ahead_post(read_ahead *reader, read_hint hint, const weight *source);
void read_ahead_flush(read_ahead *reader);

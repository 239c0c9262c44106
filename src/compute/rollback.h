/* How a span moves recurrent state on, for every op and backend.
 *
 * Such state cannot be cut back, so guessed rows never touch it. They run on a copy, and leave
 * their inputs in a journal, from which the next span replays those that were accepted. A span's
 * places are those positions and then its rows:
 *
 *     | replayed | run             | guessed |
 *     0          replayed   ^      firm      places
 *                           saved: here, or at any place up to `firm`
 */
#pragma once

#include "compute/parts/span.h"

/* Spans that have the same cuts differ only in where their inputs come from. */
typedef struct {
    uint32_t places;
    uint32_t firm;  /* The sequence keeps the state as it is after this many places... */
    uint32_t saved; /* ...and after this many, if not 0, a checkpoint gets a copy. */
} rollback_cuts;

typedef struct {
    bool starts_empty; /* The state is zeros, whatever its page holds. */
    uint32_t replayed; /* From the start of the journal. */
    rollback_cuts cuts;
} rollback_plan;

/* Of a span that step_check has passed. */
rollback_plan rollback_plan_of(const step_span *span);

#define ROLLBACK_MAX_SEGMENTS 3

/* Places that the state goes through in one piece. */
typedef struct {
    uint32_t first;
    uint32_t end;
    bool is_guess;
    bool then_saves;
    bool then_keeps;
} rollback_segment;

/* Moves on to the next segment, from {0} at first. False when none is left. */
bool rollback_next(rollback_cuts cuts, rollback_segment *segment);

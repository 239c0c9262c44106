/* Takes recurrent state in a page store through a span, as compute/rollback.h plans it. Starting
 * from zeros, saving checkpoints and keeping guesses off the state all happen here, so an op only
 * says what one position does:
 *
 *     while (recurrence_next(&walk, most))
 *         for each place from walk.first to walk.end - 1:
 *             take its inputs as recurrence_place says, and move walk.state on
 */
#pragma once

#include "backend/host/page_store.h"
#include "compute/rollback.h"

/* A state's part of a span's pages. */
typedef struct {
    float *state;
    float *journal;
    float *saved; /* NULL unless the span saves its state. */
} recurrent_part;

/* `number` is from tower_state_number. */
recurrent_part recurrent_part_of(const page_store *store, const step *work, const step_span *span,
                                 size_t number);

/* A state may be many independent heads, each with a record for every guess in its journal. */
typedef struct {
    size_t state_floats;
    size_t record_floats;
    size_t index;
} recurrent_head;

typedef struct {
    float *state; /* The caller moves this on, through these places. */
    uint32_t first;
    uint32_t end;

    recurrent_part part;
    recurrent_head head;
    float *trial;
    rollback_plan plan;
    rollback_segment segment;
} recurrence;

/* `trial` has room for the head's state. */
recurrence recurrence_start(recurrent_part part, recurrent_head head, const step_span *span,
                            float *trial);
/* Moves on to the next places, at most `most`. Call it until it returns false. */
bool recurrence_next(recurrence *walk, uint32_t most);

typedef struct {
    const float *replayed; /* The record with its inputs. It then has no row, and no output... */
    uint32_t row;          /* ...and otherwise it is this one of the span's. */
    float *record;         /* For a guess: where its inputs must be kept. */
} recurrent_place;

static inline recurrent_place recurrence_place(const recurrence *walk, uint32_t place)
{
    size_t floats = walk->head.record_floats;
    uint32_t firm = walk->plan.cuts.firm;
    if (place < walk->plan.replayed)
        return (recurrent_place){.replayed = walk->part.journal + place * floats};
    return (recurrent_place){.row = place - walk->plan.replayed,
                             .record = place < firm ? NULL
                                                    : walk->part.journal + (place - firm) * floats};
}

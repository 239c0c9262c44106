/* A sequence that the speculator tracks. The loop's thread owns it, so it outlives its request for
 * as long as it takes to settle. */
#pragma once

#include "engine/request/request.h"
#include "propose/speculator.h"

typedef struct tracked_sequence {
    choice_watch watch; /* First, so that a choice's leads back here. */
    struct tracked_sequence *next;
    track *guesses; /* Its subject's `owner` is this. */
    /* Its hold when it was last asked about. Generations are counted for each slot. */
    uint32_t slot;
    uint64_t generation;
    verification result;
} tracked_sequence;

/* The sequence that a source is being asked about, which is caught up; or NULL if it has left its
 * slot since. */
static inline sequence *subject_sequence(const engine_state *state, const proposal_subject *subject)
{
    const tracked_sequence *item = subject->owner;
    const slot *place = &state->sched.slots[item->slot];
    return place->generation == item->generation && place->holder == item->watch.seq ? place->holder
                                                                                     : NULL;
}

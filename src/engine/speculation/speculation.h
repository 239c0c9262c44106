/* Joins the speculator to the engine: it follows the sequences that generate, hands their guesses
 * to the scheduler, and tells the sources what became of them. It belongs to the loop's thread.
 * With no source, all of it does nothing.
 *
 * The sources are asked in a round before each step. One that needs steps of its own, as an MTP
 * head does, keeps the round open while the loop runs them. */
#pragma once

#include "engine/speculation/mtp.h"
#include "engine/speculation/sources.h"

typedef struct speculation speculation;

speculation *speculation_open(const source_context *context, baton_error *error);
/* After the loop has ended, with no round open. Takes NULL. */
void speculation_close(speculation *self);
/* Likewise, as baton_sleep and baton_wake. */
void speculation_sleep(speculation *self);
void speculation_wake(speculation *self);
/* Any thread may read these. */
const proposal_counters *speculation_counters(const speculation *self);

/* Opens a round for the sequences that are ready for a step, or goes on with the one that is open.
 * GUESSES_READY closes it: they have their guesses. Until then no other step may be planned.
 * `batch` is as for mtp_advance. It lets go of the lock while it asks the sources. */
guess_progress speculation_propose(speculation *self, engine_state *state, plan *batch);
/* When to call that again at the latest. INFINITY while no round is open. */
double speculation_deadline_ms(const speculation *self);
bool speculation_round_is_open(const speculation *self);
/* A step of guesses has run. It lets go of the lock. */
void speculation_guesses_done(speculation *self, engine_state *state, const float *logits);

/* Any other step has run, `step_ms` after it was planned, and is about to be committed. */
void speculation_step_done(speculation *self, const plan *batch, double step_ms);
/* The sequence has just committed a generated token. `drafted` guesses were left to verify before
 * that, and `accepted` says whether the token was the first of them. */
void speculation_commit(speculation *self, engine_state *state, sequence *seq, uint32_t drafted,
                        bool accepted);
/* The steps in flight will never be committed. */
void speculation_steps_lost(speculation *self);
/* Settles the decisions whose steps are over, and lets go of sequences that have ended. */
void speculation_settle(speculation *self, engine_state *state);

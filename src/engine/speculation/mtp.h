/* A model's multi-token prediction head as a source of guesses. The head is the tower's last layer,
 * so it shares the model's weights, pages and prefix cache, and no hidden state leaves the backend.
 *
 * Each token takes one step of guesses. The source is deferred: it plans those steps and reads
 * their logits, and the loop runs them as it does any other.
 *
 *     propose -> ( mtp_advance -> (the step runs) -> mtp_take_logits )... -> mtp_advance
 */
#pragma once

#include "engine/state/state.h"
#include "model/model.h"
#include "propose/proposer.h"
#include "sample/sampler_pool.h"

typedef enum {
    GUESSES_READY,
    GUESSES_PLANNED, /* The plan holds a step of guesses, which must be submitted. */
    GUESSES_AWAITED, /* That step is in flight, and its deadline has not passed. */
} guess_progress;

/* For a tower that guesses. NULL when memory runs out. */
proposer *mtp_open(const model *target, sampler_pool *samplers);

/* `batch` is NULL unless a step could run at once: behind others it would be late, and those keep
 * the stages busy anyway. */
guess_progress mtp_advance(proposer *source, engine_state *state, plan *batch);
/* When it stops waiting for its step. */
double mtp_deadline_ms(const proposer *source);
/* Draws a token for each row of a step of guesses, unless it has stopped waiting. This is slow, and
 * needs no lock. */
void mtp_take_logits(proposer *source, const float *logits);
/* Stops waiting, and makes do with the tokens that it has. */
void mtp_give_up(proposer *source);

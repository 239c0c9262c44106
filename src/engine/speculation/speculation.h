/* Joins the speculator to the engine: it follows the sequences that generate, hands their guesses
 * to the scheduler, and tells the sources what became of them. With no source, all of it does
 * nothing. */
#pragma once

#include "propose/speculator.h"
#include "sched/scheduler.h"

typedef struct speculation speculation;
typedef struct follower follower;

/* A request's part. Start from {0}. */
typedef struct {
    prediction *expected;
    char *session_id;
    /* Under the lock. */
    uint32_t proposed;
    uint32_t accepted;
    uint32_t disabled; /* The sources that have failed any of its choices. */
} request_speculation;

/* After the executor is open, and before the loop starts. */
bool speculation_open(baton_engine *engine, const baton_options *options, baton_error *error);
/* After the loop has ended. */
void speculation_close(baton_engine *engine);

/* Checks and copies what it needs of parameters that have a batch. Clear it whether or not this
 * succeeds. */
bool request_speculation_init(request_speculation *part, const baton_params *params,
                              const baton_info *info, baton_error *error);
void request_speculation_clear(request_speculation *part);

/* ---- These need the lock. ---- */

/* The request has its last event. From any thread. */
void speculation_forget(baton_request *request, baton_event_kind ending);
void speculation_get_status(const baton_engine *engine, baton_engine_status *status);

/* ---- These need the lock, and the engine's thread. ---- */

/* Settles the decisions whose steps are over, and lets go of sequences that have ended. */
void speculation_settle(baton_engine *engine);
/* Before a step is planned: gives guesses to the sequences that are ready for a step. It lets go
 * of the lock while it asks for them. */
void speculation_propose(baton_engine *engine);
/* For a source inside the engine, while it is being asked: the sequence, which is caught up; or
 * NULL if it has left its slot. */
sequence *speculation_sequence(const baton_engine *engine, const proposal_subject *subject);
/* The step has run, and is about to be committed. */
void speculation_step_done(baton_engine *engine, const plan *batch);
/* The steps in flight will never be committed. */
void speculation_steps_lost(baton_engine *engine);
/* The sequence has just committed a generated token. `drafted` guesses were left to verify before
 * that, and `accepted` says whether the token was the first of them. */
void speculation_commit(baton_engine *engine, sequence *seq, uint32_t drafted, bool accepted);

/* Asks the sources for guesses, picks those that pay, and settles every decision exactly once.
 * It knows nothing of requests or the scheduler. One thread at a time may call it.
 *
 *     track_open -> ( propose -> (a step runs) -> track_commit... -> report | discard )... -> close
 */
#pragma once

#include "propose/guess_budget.h"
#include "propose/proposer.h"

#define MAX_SOURCES 6

/* One sequence. */
typedef struct {
    proposal_subject subject;
    /* What `propose` wants verified. Valid until the track is settled. */
    const baton_token *guess;
    uint32_t guess_count;
    bool pending;      /* It has been through `propose`, and has yet to be settled. */
    uint32_t asked_at; /* The subject's count then. */
    uint32_t disabled; /* A bit for each source that has failed it. The caller may add more. */

    double propose_ms;
    const proposal *chosen;
    struct source_use {
        proposal answer;
        uint32_t rested; /* Steps for which a costly source has not been worth asking. */
        uint32_t patience;
    } uses[MAX_SOURCES];
} track;

/* How many of an offer's leading tokens could be sampled at all. */
typedef uint32_t guess_filter(void *context, const proposal *answer);

typedef struct {
    uint32_t vocabulary_size;
    uint32_t max_count;
    uint32_t max_rows;  /* Of logits in a step. */
    double deadline_ms; /* 0 follows the time of a step. */
    bool fixed;         /* Verify all that is offered, whatever it costs. */
    guess_filter *filter;
    void *filter_context;
} speculator_options;

/* From speculator_propose until every track has its guess. */
typedef struct {
    track *const *tracks;
    uint32_t count;
    uint32_t source; /* The one that is being asked. */
    guess_budget terms;
    double start_ms;
    double deadline_ms;
    guess_run offers[COST_MAX_ROWS]; /* By track: the best so far. */
} guess_round;

typedef struct {
    speculator_options options;
    uint32_t source_count;
    proposer *sources[MAX_SOURCES]; /* In order of preference. */
    acceptance records[MAX_SOURCES];
    step_cost cost;
    proposal_counters counters;
    guess_round round;
} speculator;

void speculator_init(speculator *self, const speculator_options *options);
/* Takes over the source. Add them all before opening a track. */
void speculator_add(speculator *self, proposer *source);
/* Close its tracks first. */
void speculator_free(speculator *self);

/* Copies or holds all that the subject points to. NULL when memory runs out. */
track *track_open(speculator *self, const proposal_subject *subject);
/* It must not be pending. */
void track_close(speculator *self, track *sequence, bool completed);
void track_commit(track *sequence, baton_token token);

/* Makes each track pending, with its `guess`. They have a row each in a step of `rows` rows, which
 * must be fewer than `max_rows`; and each may still generate two tokens or more.
 *
 * It returns NULL when that is done, or stops at a deferred source and returns that. Once the
 * source has its answers, speculator_resume goes on likewise. The list and its tracks must last
 * till then. */
proposer *speculator_propose(speculator *self, track *const *tracks, uint32_t count, uint32_t rows);
proposer *speculator_resume(speculator *self);

/* What became of a pending track's step, once its tokens are committed. */
typedef struct {
    uint32_t proposed; /* Guesses that found room in it. */
    uint32_t accepted;
    bool ended; /* The sequence has. */
    double verify_ms;
} verification;

void speculator_report(speculator *self, track *sequence, verification result);
void speculator_discard(speculator *self, track *sequence, baton_discard_reason reason);

/* By their enums, as the log and the plug-in protocol spell them. */
extern const char *const disposition_names[];
extern const char *const discard_names[];

/* A source of guesses at sequences' next tokens: a lookup, a draft model, a plug-in. The
 * speculator calls it, on the engine's thread; the scheduler sees only the tokens. A guess is
 * accepted when it equals the token sampled, so a source can change the speed and never the text.
 */
#pragma once

#include <stdatomic.h>

#include "base/digest.h"
#include "propose/acceptance.h"
#include "propose/prediction.h"
#include "sample/sampler.h"

/* A sequence as sources see it. All of it is copied or held, so it outlives its request. */
typedef struct {
    uint64_t request_id;
    uint32_t choice;
    const char *session_id;    /* Or NULL. */
    uint64_t session;          /* Its hash with the salt, or 0. */
    digest scope;              /* What is computed for it may be reused only in the same scope. */
    const sampler *rules;      /* With the same logits, these pick the same token as the engine. */
    prediction *expected;      /* Or NULL. */
    const baton_token *tokens; /* The prompt, with its placeholders, and all committed since. */
    uint32_t count;
    uint32_t prompt_count;
    uint32_t capacity; /* `count` never exceeds it. */
    uint32_t decode_step;
    void *owner; /* For a source that is part of the engine. */
} proposal_subject;

typedef enum {
    PROPOSAL_ABSTAINED,
    PROPOSAL_OFFERED,   /* A decision: it gets exactly one `report` or one `discard`. */
    PROPOSAL_MISPLACED, /* A decision, but for another position. */
    PROPOSAL_LATE,      /* If an answer comes after all, the source discards it itself. */
    PROPOSAL_FAILED,    /* The source has logged why, and is not asked about this request again. */
} proposal_outcome;

/* One source's dealings with one sequence. It lasts until `leave`. */
typedef struct {
    const proposal_subject *subject;
    void *state; /* The source's own. NULL at first. */

    /* The query. */
    uint32_t max_count; /* At least 1. */
    /* A further token is not worth computing once the chance that all before it are accepted is
     * below this. */
    double least_chance;
    acceptance record;

    /* The answer, which is an abstention until the source changes it. */
    proposal_outcome outcome;
    uint32_t count;
    baton_token tokens[BATON_MAX_PROPOSAL];
    uint8_t grades[BATON_MAX_PROPOSAL]; /* The evidence for each token; see acceptance.h. */
} proposal;

/* Totals for baton_engine_status. Any thread may add to them. */
typedef struct {
    atomic_uint_fast64_t decisions;
    atomic_uint_fast64_t reports;
    atomic_uint_fast64_t discards;
    atomic_uint_fast64_t late;
    atomic_uint_fast64_t failures;
} proposal_counters;

typedef struct proposer proposer;

/* All but `propose` and `close` may be NULL. `report`, `discard` and `leave` must not wait. */
struct proposer {
    const char *name;
    float priors[GUESS_GRADES]; /* By grade: the acceptance to expect until it is measured. */
    /* What asking costs, which the source keeps up to date: for a call, and for each token of the
     * longest answer. If it is not `costly` it is asked at every step. */
    bool costly;
    double call_ms;
    double token_ms;
    /* `propose` only takes the queries. The speculator's caller has them answered by the deadline,
     * and then resumes it. */
    bool deferred;

    /* Answers for several sequences at once, and returns by the deadline, which is on clock_ms. */
    void (*propose)(proposer *self, proposal *const *queries, uint32_t count, double deadline_ms);
    void (*report)(proposer *self, proposal *answer, const baton_proposal_receipt *receipt);
    void (*discard)(proposer *self, proposal *answer, baton_discard_reason reason);
    /* The sequence has ended, and its last decision is settled. */
    void (*leave)(proposer *self, proposal *about, bool completed);
    /* As baton_sleep and baton_wake. One that cannot wake logs why, and abstains. */
    void (*sleep)(proposer *self);
    void (*wake)(proposer *self);
    void (*close)(proposer *self);
};

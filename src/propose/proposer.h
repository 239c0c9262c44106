/* A source of guesses at a sequence's next tokens: n-gram lookup, a draft model, a plug-in.
 * The engine calls it; the scheduler sees only the tokens (scheduler_draft). A guess is accepted
 * when it equals the token sampled, so a source can change the speed and never the text. */
#pragma once

#include "base/error.h"

typedef struct {
    uint64_t request_id;
    uint32_t choice;
    const char *session_id; /* May be NULL. */
    uint32_t prompt_count;
    uint32_t decode_step;
    uint32_t committed_count; /* The sequence's length, prompt included. */
    uint32_t tokens_left;     /* That it may still generate. */
    uint32_t max_count;       /* The most that the source may offer. At least 1. */
    double deadline_ms;       /* By clock_ms(). A later answer is discarded. */
    /* The last tokens of the sequence: those since its previous query, or all, the first time. */
    const baton_token *fresh;
    uint32_t fresh_count;
} proposal_query;

typedef struct {
    baton_token *tokens; /* The caller's room for `max_count`. */
    uint32_t count;      /* 0 abstains, which is no decision. */
    uint64_t decision;   /* The source's own name for this answer. */
    const char *outcome; /* For the log; may be NULL. */
    double elapsed_ms;
} proposal;

typedef enum {
    PROPOSAL_ALL_ACCEPTED,
    PROPOSAL_MISMATCH,
    PROPOSAL_STOPPED, /* The sequence ended inside it. */
} proposal_disposition;

typedef struct {
    uint64_t decision;
    proposal_disposition disposition;
    const baton_token *committed;
    uint32_t committed_count;
    const baton_token *sampled; /* One for each verified row. */
    uint32_t proposed;
    uint32_t accepted;
    uint32_t verified_rows;
    uint32_t trimmed_rows;
    double propose_ms;
    double verify_ms;
} proposal_receipt;

typedef enum {
    DISCARD_LATE,
    DISCARD_POSITION_MISMATCH,
    DISCARD_INVALID_TOKENS,
    DISCARD_EXECUTION_FAILED,
    DISCARD_CANCELLED,
} discard_reason;

typedef struct proposer proposer;

/* Each decision gets exactly one report or one discard. A failure of `propose` turns the source
 * off for that request; a failure of the others is only recorded. */
struct proposer {
    bool (*propose)(proposer *self, const proposal_query *query, proposal *answer,
                    baton_error *error);
    bool (*report)(proposer *self, const proposal_receipt *receipt, baton_error *error);
    bool (*discard)(proposer *self, uint64_t decision, discard_reason reason, baton_error *error);
    void (*close)(proposer *self);
};

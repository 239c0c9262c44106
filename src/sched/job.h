/* A prompt as the scheduler sees it: one sequence of tokens for each choice. A request is one job,
 * or a chain of them.
 * Its creator owns the memory. Once it is added, only the scheduler writes to it.
 *
 *     tokens:  [ prompt | generated ]  [ drafts ]
 *               0 ... computed ... known    known + drafted
 *
 * Prefill, decode and recomputation are all `computed` catching up with `known`. */
#pragma once

#include "cache/prefix_tree.h"
#include "sched/chunk_policy.h"
#include "sched/given_rows.h"

/* Positions in a prompt at which a message ends, or 0. Later prompts tend to part from it there. */
typedef struct {
    uint32_t first;
    uint32_t before_last;
    uint32_t last;
} message_ends;

/* What a tenant or a request has of the scheduler; see fair_share.h. */
typedef struct {
    uint32_t running;     /* Sequences. */
    uint32_t queued;      /* A tenant's requests that have yet to start. */
    uint64_t last_served; /* When it came, or last took or gave back a slot. */
} slot_share;

typedef struct {
    const baton_token *prompt;
    uint32_t prompt_count; /* At least 1. */
    uint32_t max_tokens;   /* With the prompt, within the budget. */
    uint32_t choices;
    bool scores_prompt; /* The first choice wants the logits of every prompt row. */
    digest scope;       /* Jobs share KV only within a scope. RETAIN_NONE needs its own. */
    uint64_t session;   /* 0 is none. */
    retention keep;
    message_ends message_ends;
    /* This many leading tokens are an encoder's input, and go through the model in one span. The
     * scope must be the job's own. */
    uint32_t whole;
    uint32_t boundary;        /* As in step_span. */
    uint32_t number;          /* For its owner, which may have several jobs. */
    given_runs given;         /* Borrowed. The prompt's last token is in none. */
    prefix_names given_names; /* Of the inputs that those rows are made from. */
    slot_share *tenant;   /* Borrowed, and the same along a chain. NULL is the scheduler's own. */
    adapter_mix adapters; /* The scope must be theirs alone. */
} job_spec;

typedef enum {
    SEQUENCE_WAITING, /* Not yet admitted, or paused. It holds nothing. */
    SEQUENCE_RUNNING, /* It holds a slot, a reservation and its pages. */
    SEQUENCE_ENDED,
} sequence_state;

/* What a running sequence has besides its pages; see resume.h. */
typedef struct {
    uint32_t settled; /* Positions that its recurrent state has taken in. None is a guess. */
    page_id state;
    uint32_t window_first; /* The indexes in its table whose window pages it holds. */
    uint32_t window_end;
    uint32_t branch;  /* The edge at which it left the tree when it started. */
    uint32_t passing; /* The edge of its passing checkpoint, or 0. */
} resume_state;

typedef struct job job;

typedef struct {
    job *parent;
    uint32_t choice;
    sequence_state state;
    baton_token *tokens;
    uint32_t known;
    uint32_t drafted;
    uint32_t draft_limit; /* The most that it can verify at once. */
    uint32_t computed;    /* Positions whose KV is there once the planned steps have run. */
    uint32_t wanted;      /* The first position whose logits are still to be committed. */
    uint32_t reached;     /* The furthest that `computed` has been. */
    uint32_t cached;      /* Prompt positions that it reached without computing them. */
    uint32_t reserved;
    uint32_t slot;
    bool is_victim;        /* For fair_share.c. */
    bool restoring;        /* It is not planned until the disk has given what it has. */
    uint64_t planned_step; /* The last that it took part in, or that came before its admission. */
    page_table pages;
    resume_state resume;
    chunk_state chunks;
} sequence;

struct job {
    job_spec spec;
    void *owner;
    job *lead;          /* The first of its request, which may be itself. */
    job *then;          /* The next of its request, which arrives when this one starts; or NULL. */
    slot_share request; /* In the lead. */
    job *next;          /* In order of arrival. */
    job *previous;
    uint64_t arrival;
    double waiting_since_ms;  /* Since when some sequence of it has always been waiting. */
    uint32_t session_ahead;   /* Earlier jobs of its session that have not ended. */
    uint32_t unfinished;      /* Sequences that have not ended. At 0 it has left the scheduler. */
    uint32_t waiting;         /* Of those, the ones that hold no slot. */
    uint64_t passed_at;       /* When admission last found no room for it. */
    uint64_t preempted_round; /* The last round of admission in which it lost a slot. */
    bool started;             /* One of its sequences has had a slot. */
    bool paused;              /* Its reader is behind. */
    sequence sequences[];
};

/* Copies the prompt, and allocates all that the job will need. NULL when memory runs out. */
job *job_create(const job_spec *spec, void *owner);
void job_free(job *item);

/* Makes `later` the next of a request's jobs. Neither has been added. */
static inline void job_chain(job *last, job *later)
{
    last->then = later;
    later->lead = last->lead;
}

/* Its request has yet to be admitted. */
static inline bool job_is_queued(const job *item)
{
    return !item->lead->started;
}

/* As its request's usage counts them: not the token that starts a decoder. */
static inline uint32_t job_prompt_tokens(const job *item)
{
    return item->spec.whole ? item->spec.whole : item->spec.prompt_count;
}

static inline bool sequence_needs_encoding(const sequence *seq)
{
    return seq->computed < seq->parent->spec.whole;
}

static inline uint32_t sequence_generated(const sequence *seq)
{
    return seq->known - seq->parent->spec.prompt_count;
}

static inline uint32_t sequence_tokens_left(const sequence *seq)
{
    return seq->parent->spec.max_tokens - sequence_generated(seq);
}

/* The next row that it commits predicts a token of the prompt. */
static inline bool sequence_is_scoring(const sequence *seq)
{
    return seq->wanted + 1 < seq->known;
}

/* All but its last token is computed, and nothing of it is in flight. */
static inline bool sequence_is_caught_up(const sequence *seq)
{
    return seq->state == SEQUENCE_RUNNING && seq->computed + 1 == seq->known;
}

baton_slot_phase sequence_phase(const sequence *seq);

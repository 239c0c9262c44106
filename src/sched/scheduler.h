/* Decides who runs, and what each step holds. It has no clock, thread, I/O or tensor inside, so a
 * simulator can drive it. Not thread-safe.
 *
 *     add -> admit -> plan -> (the executor runs the step) -> commit, row by row -> finish
 *
 * Several plans may be in flight. They must run, and be committed, in the order of their making.
 * Only scheduler_init and plan_init allocate. */
#pragma once

#include "sched/disk_transfers.h"
#include "sched/fair_share.h"
#include "sched/resume.h"

#define RESERVED_HEADROOM 512
/* The pools of window pages and recurrent state are sized once: for the slots, or this many. */
#define LEAST_STATE_SLOTS 64

typedef struct {
    uint32_t budget; /* The KV pool, in tokens. */
    uint32_t idle_pages;
    uint32_t slots;
    bool pools_committed;  /* Their memory is taken at once, so they have none to spare for more
                              slots. */
    uint32_t step_outputs; /* The most rows of logits in a step. At least 2. */
    uint32_t state_groups;
    pool_kind group_pools[TOWER_MAX_GROUPS];
    checkpoint_options checkpoints; /* Must agree with `group_pools`. */
    double pass_over_ms;            /* After waiting this long, a job is overtaken no more. */
    /* Decodes are dealt out over this many steps in flight, one for each stage of a pipeline. 0 is
     * as 1. It may change at any time. */
    uint32_t lanes;
    chunk_policy chunks;
    uint32_t longest_whole; /* The most that any job has as `whole`. */
    uint32_t short_context; /* As in the tower. */
    uint32_t given_width;   /* The floats in a given row. 0 if no job has any. */
    /* If not 0, no span may end inside a run of given rows, and none is longer than this. */
    uint32_t longest_joined_run;
} scheduler_options;

typedef struct {
    sequence *holder;
    uint64_t generation; /* Counts releases, so that a stale result cannot reach a new holder. */
} slot;

struct scheduler {
    scheduler_options options;
    prefix_tree cache;
    disk_transfers disk;
    digest *reader_names; /* Of the disk's reader's pages, while it seeks a checkpoint. */
    uint32_t most_slots;  /* However many it is told to use. */
    job *first;           /* Every job that has not ended, in order of arrival. */
    job *last;
    slot slots[BATON_MAX_SLOTS];
    sequence *running[BATON_MAX_SLOTS]; /* Oldest first. */
    uint32_t running_count;
    uint32_t running_requests; /* Those that have a slot. */
    uint32_t queued_count;     /* Requests that have not started. */
    slot_share tenant;         /* Of the jobs that name none. */
    bool may_admit;            /* Something has happened that could let a waiting sequence in. */
    uint64_t filled_seen;      /* So can a newly filled page, since sharing it costs nothing. */
    bool encoded_last;         /* The last step was one of encoders' inputs. */
    bool wants_given_rows;     /* A sequence waits for some. Whoever provides them clears this. */
    uint64_t clock;            /* Counts arrivals, and slots taken and given back. */
    uint64_t round;            /* Of admission. */
    uint64_t pauses;
};

/* A step, and what is needed to commit its results. */
typedef struct {
    step *work; /* It may have no spans, when there are moves. */
    page_moves moves;
    step_load load;
    uint32_t decode_count; /* The spans after these are chunks of prompts. */
    uint64_t *generations; /* By span: that of its slot, which is the span's `sequence`. */
    step_copy *copies;     /* Collected here until the counts say where they go. */
} plan;

/* False when memory runs out; free it either way. */
bool scheduler_init(scheduler *sched, const scheduler_options *options);
void scheduler_free(scheduler *sched);

/* ---- Admission ---- */

/* The one rule for how much of the budget a request takes. */
uint32_t budget_reservation(uint32_t budget, uint32_t prompt_count, uint32_t max_tokens,
                            uint32_t choices);
/* What the running sequences take, with shared pages counted once. */
uint32_t scheduler_reserved(const scheduler *sched);
/* What would become of such a job, if it were added now. */
baton_fit_report scheduler_fit(const scheduler *sched, const job_spec *spec, double now_ms);

/* As prefix_tree_forget, for such a job's prompt. */
void scheduler_forget(scheduler *sched, const job_spec *spec);

/* This, scheduler_cancel and scheduler_pause take a request's first job, and act on them all. */
void scheduler_add(scheduler *sched, job *lead, double now_ms);
/* Starts every waiting sequence that may run, and may send others back to wait; see fair_share.h.
 * Call it before planning; it is cheap when nothing has changed. */
void scheduler_admit(scheduler *sched, double now_ms);
/* Ends the request at once, wherever it is. It may then be freed, even with steps in flight. */
void scheduler_cancel(scheduler *sched, job *lead);
/* A paused job is not planned, and gives up what it holds as soon as another needs it. */
void scheduler_pause(scheduler *sched, job *lead, bool paused, double now_ms);
/* Whether some job is neither paused nor behind another of its session. */
bool scheduler_has_work(const scheduler *sched);
/* Sequences in the slots that go away run on. */
void scheduler_resize(scheduler *sched, uint32_t slots);
/* The backend's KV is gone, and the plans in flight with it. Everything is computed again. */
void scheduler_state_lost(scheduler *sched, double now_ms);
/* Adds pages to a running sequence. When the pool is dry, it sends sequences back to wait: those
 * of paused jobs and then the youngest of whoever has the most, which may be this one. One that has
 * just become long goes back itself, to be computed again. */
void scheduler_grow(scheduler *sched, sequence *seq, double now_ms);

/* ---- Steps ---- */

/* The most sequences that will ever run at once. */
uint32_t scheduler_most_slots(const scheduler_options *options);
/* The pages of each pool that this many running sequences and the checkpoints can fill. */
step_limits scheduler_pools(const scheduler_options *options, uint32_t slots);
/* What a backend must be able to take. */
step_limits scheduler_limits(const scheduler_options *options);
/* The most that any plan has. */
uint32_t plan_most_spans(const scheduler_options *options);
/* `context` bounds a sequence's length. False when memory runs out; free it either way. */
bool plan_init(plan *batch, const scheduler_options *options, uint32_t context);
void plan_free(plan *batch);

/* Offers guesses at the next tokens of a sequence that is caught up and not scoring. Its next span
 * has an output row for each that finds room. */
void scheduler_draft(sequence *seq, const baton_token *tokens, uint32_t count);
/* The sequences that are decoding, whether or not they have a step in flight. */
uint32_t scheduler_streams(const scheduler *sched);
/* False when nothing can run until something is committed, admitted, resumed or read. */
bool scheduler_plan(scheduler *sched, plan *batch, double now_ms);
/* Feeds a finished step's timing to the chunk policy. */
void scheduler_learn(scheduler *sched, const plan *batch, step_timing timing);
/* The sequence that a span's results are for; NULL if it has left its slot since. */
sequence *scheduler_span_owner(const scheduler *sched, const plan *batch, uint32_t span);
/* Takes a sequence's next output row. `token` was sampled from it, or is ignored when the row
 * scores the prompt. False when it rejects a draft: the span's other rows are then void. */
bool scheduler_commit(scheduler *sched, sequence *seq, baton_token token);
/* Completes a sequence that is running or has generated, even with steps in flight. The caller
 * must, once it has no tokens left to generate. */
void scheduler_finish(scheduler *sched, sequence *seq);

/* ---- Steps of guesses, for a tower that has guess ops and no windows ----
 * They store in a sequence's pages from its last known position on, but change nothing that counts
 * as computed, and their results are not committed. */

typedef struct {
    sequence *seq;     /* It is caught up. */
    uint32_t number;   /* Counts its guesses from 1; the earlier ones have been planned. */
    baton_token token; /* Its last token, or its previous guess. */
} guess_row;

/* False when the pool has no page for the row. */
bool scheduler_provide_guess(scheduler *sched, guess_row row);
/* For at most `step_outputs` rows that have been provided for. */
void scheduler_plan_guesses(scheduler *sched, plan *batch, const guess_row *rows, uint32_t count);
/* Gives back the pages that only its guesses needed. Call it before the next scheduler_plan. */
void scheduler_end_guesses(scheduler *sched, sequence *seq);

/* For tests: NULL, or the invariant that is broken. */
const char *scheduler_check(const scheduler *sched);

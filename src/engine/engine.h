/* What the files of the engine share.
 *
 * One thread runs the loop. One lock guards the scheduler, the requests and the counters, and is
 * let go for all slow work: running a step, and reading a row of logits. So callers submit, cancel
 * and ask for the status directly, and none of them ever waits for a step. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "engine/disk/disk_tier.h"
#include "engine/disk/fingerprinter.h"
#include "engine/loop/progress.h"
#include "engine/loop/recovery.h"
#include "engine/media/image_service.h"
#include "engine/request/constraint.h"
#include "engine/request/embedding.h"
#include "engine/request/event_queue.h"
#include "engine/speculation/speculation.h"
#include "engine/state/tenant.h"
#include "exec/hosts/device_choice.h"
#include "exec/pipeline/cluster.h"
#include "model/model.h"
#include "sample/sampler.h"
#include "sample/stop.h"
#include "sched/scheduler.h"

/* A request with this many unread events is paused, until half of them have been read. */
#define UNREAD_LIMIT 256

typedef struct {
    stop_matcher *matcher; /* NULL once it has ended. */
    follower *following;
} request_choice;

/* Each is 0 until then. */
typedef struct {
    double started_ms;
    double first_token_ms;
    double ended_ms;
    uint32_t processed; /* For progress.c: the positions that it has reported. */
} prompt_times;

struct baton_request {
    baton_engine *engine;
    uint64_t id;
    job *work; /* The first of a chain, with a job for each prompt or input. */
    job *last_job;
    embedding_batch *batch; /* NULL unless it embeds. */
    uint32_t choice_count;  /* Over all its prompts. */
    sampler *rules;
    constraint form;
    stop_set *stops;
    bool logprobs;
    bool sampled_logprobs;
    uint32_t top_logprobs;
    uint32_t min_tokens;
    bool reports_progress;
    request_speculation speculating;
    request_images images;

    /* Under the lock. */
    tenant *sender;
    request_choice *choices;
    prompt_times *times; /* By prompt, unless it embeds. */
    uint32_t jobs_left;
    event_queue events;
    baton_error error;
    bool admitted;
    bool has_progress; /* Some has been reported. */
    double submitted_ms;
    double admitted_ms;
    uint32_t losses; /* Of the executor's state, since its last event. */
    uint64_t last_loss;
};

typedef backend *backend_opener(const char *device, const backend_options *options,
                                baton_error *error);

struct baton_engine {
    /* Fixed once it is open. */
    backend_opener *open_backend;
    model *source;
    baton_info info;
    uint64_t memory_bytes;              /* Available before the weights were loaded. */
    baton_options options;              /* Its strings were the caller's, and must not be read. */
    char cpu_device[DEVICE_NAME_BYTES]; /* For all that runs in this process. */
    sampler_vocabulary vocabulary;
    baton_token *end_tokens;
    wakeup work;     /* Raised when the loop may have something new to do. */
    wakeup drained;  /* Raised for good once it is draining and no request is left. */
    disk_tier *tier; /* NULL when there is none. */
    cluster *stages; /* NULL when the model runs in this process. */
    pthread_t thread;
    bool thread_started;
    atomic_uint_fast64_t last_id;
    shared_token_index grammar_tokens;
    sight sight;
    signature signing;

    /* The loop's own. */
    executor *runner; /* NULL while it sleeps. */
    plan *plans;      /* A ring of `runner->depth`, with those in flight from `oldest_plan` on. */
    uint32_t plan_count;
    uint32_t oldest_plan;
    const float *guess_logits; /* Of the step that was last collected, if it was of guesses. */
    bool wakeup_taken;         /* `work` has been cleared in the middle of a turn. */
    sampler_scratch *scratch;
    buffer text;
    speculation *speculating;

    /* Under the lock. */
    pthread_mutex_t lock;
    scheduler sched;
    tenant *tenants;
    uint32_t held_requests;  /* Submitted, and not yet released. */
    uint32_t open_requests;  /* Of those, the ones without their last event. */
    baton_request *sampling; /* The loop is using this request without the lock. */
    pthread_cond_t sampled;  /* Signalled when it stops. */
    uint32_t in_flight;
    baton_error file_fault;  /* Its status is BATON_OK until a mapped file changes. */
    double progress_ms;      /* When a step last finished, or was submitted with none in flight. */
    double gather_until_ms;  /* No step is planned before this, unless the slots are full. */
    double service_ms;       /* A running mean of the time from admission to completion. */
    double failing_until_ms; /* Ahead for a while after a failed step, unless another succeeds. */
    double compute_ms;
    executor_status runner_status;
    uint64_t losses;
    bool closing;
    double stop_by_ms; /* When a loop that is to end stops saving pages; or else INFINITY. */
    baton_engine_status
        status; /* Only `draining`, `disk_ready` and the totals are kept up to date. */
};

/* baton_open, with the backends of the caller's choice. */
baton_engine *engine_open(const baton_options *options, backend_opener *open_backend,
                          baton_error *error);
/* Fills `source` and `info` of a zeroed engine, as for this machine alone. Close the source and
 * the sight even after a failure. */
bool engine_describe(baton_engine *engine, const baton_options *options, baton_error *error);
/* How one backend would open the whole model. */
backend_options engine_whole_options(const baton_engine *engine, const scheduler_options *rules);
/* Opens the executor, and corrects what `info` says of the device and the weights. */
bool runner_open(baton_engine *engine, baton_info *info, baton_error *error);
/* With the loop ended. Steps in flight are lost. */
void runner_close(baton_engine *engine);
bool engine_loop_start(baton_engine *engine, baton_error *error);
/* Gives it a while to save pages to the disk tier. Safe when it is not running. */
void engine_loop_stop(baton_engine *engine);

/* What a public function returns; it also passes a failure on to the caller's error, if any. */
static inline baton_status status_report(bool succeeded, const baton_error *cause, baton_error *out)
{
    if (!succeeded && out)
        *out = *cause;
    return succeeded ? BATON_OK : cause->status;
}

/* Refuses a request that is not what the model is for. */
bool purpose_check(const baton_info *info, baton_purpose wanted, baton_error *error);

/* Refuses ids outside the vocabulary. */
bool tokens_check(const baton_info *info, baton_run run, const char *field, baton_error *error);

/* Among all its request's. */
static inline uint32_t choice_number(const sequence *seq)
{
    return seq->parent->spec.number * seq->parent->spec.choices + seq->choice;
}

static inline request_choice *choice_of(const sequence *seq)
{
    return &((baton_request *)seq->parent->owner)->choices[choice_number(seq)];
}

/* A scope that only one job has. */
static inline digest scope_of_own(uint64_t request_id, uint32_t input)
{
    const uint64_t numbers[] = {request_id, input};
    return digest_extend(digest_start("own scope"), numbers, sizeof numbers);
}

/* Adds a job to a request that is being built, and numbers it. */
bool request_add_job(baton_request *request, job_spec spec, baton_error *error);
/* Frees the parts of a request that the scheduler no longer knows, built in full or not. */
void request_clear(baton_request *request);

/* ---- These need the lock. ---- */

/* The one that is planned next. */
static inline plan *engine_next_plan(const baton_engine *engine)
{
    return &engine->plans[(engine->oldest_plan + engine->in_flight) % engine->runner->depth];
}

/* With nothing in flight, runs the next plan, which is a step of guesses, and lets go of the lock
 * meanwhile. NULL if it fails, or is still in flight at the deadline. */
const float *engine_run_guesses(baton_engine *engine, double deadline_ms);
/* The KV is gone, and the steps in flight with it. */
void engine_lose_state(baton_engine *engine);
/* Lets in whoever may run, and tells their readers. */
void engine_admit(baton_engine *engine, double now_ms);
/* Hands a finished step's logits to its requests. It lets go of the lock for each row. */
void engine_commit(baton_engine *engine, const plan *batch, const float *logits);
/* Queues an event, and pauses the request if its reader is behind. If memory runs out, the request
 * fails and this is false. */
bool request_emit(baton_request *request, const baton_event *event);
/* So far. The waits are those of the first prompt, and the work of all is added up. */
baton_usage request_usage(const baton_request *request);
/* Completes a running sequence, and its request if that was the last. */
void request_complete(baton_request *request, sequence *seq);
/* Each takes the request out of the scheduler and queues its last event, unless it has ended. */
void request_end(baton_request *request, baton_event_kind kind);
void request_fail(baton_request *request, const baton_error *error);

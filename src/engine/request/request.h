/* A request from its submission to its last event. */
#pragma once

#include "base/arena.h"
#include "engine/request/constraint.h"
#include "engine/request/event_queue.h"
#include "engine/state/config.h"
#include "engine/state/tenant.h"
#include "propose/prediction.h"
#include "sample/stop.h"

/* A request with this many unread events is paused, until half of them have been read. */
#define UNREAD_LIMIT 256

/* Tells something that may outlive a request that the request has ended. Under the lock. */
typedef struct {
    sequence *seq;           /* NULL once it has. */
    baton_event_kind ending; /* How it did. */
} choice_watch;

typedef struct {
    stop_matcher *matcher; /* NULL once it has ended. */
    choice_watch *watch;   /* Or NULL. */
    bool is_unwanted;      /* It is to end in place of its first token. */
} request_choice;

/* Each is 0 until then. */
typedef struct {
    double started_ms;
    double first_token_ms;
    double ended_ms;
    uint32_t processed; /* For progress.c: the positions that it has reported. */
} prompt_times;

/* What a request for embeddings fills in. Each input is a job with nothing to generate. */
typedef struct {
    uint32_t dimensions;
    bool normalise;
    float *vectors;
    size_t first_vectors[]; /* By input. There is one each, unless every token has its own. */
} embedding_batch;

struct baton_request {
    /* Fixed once it is submitted. */
    const engine_config *config;
    engine_lock *lock;
    uint64_t id;
    job *first_job; /* Of a chain, with a job for each prompt or input. */
    job *last_job;
    arena job_memory;            /* For what they borrow. */
    embedding_batch *embeddings; /* NULL when it generates. */
    uint32_t choice_count;       /* Over all its prompts. */
    adapter_mix adapters;
    sampler *sampler;
    stop_set *stops;
    bool logprobs;
    bool sampled_logprobs;
    uint32_t top_logprobs;
    uint32_t min_tokens;
    bool reports_progress;
    bool
        is_sequel; /* It goes on with work that was admitted, so it waits for as long as it must. */
    prediction *prediction; /* Or NULL, as is the next. */
    char *session_id;
    struct request_images *images; /* NULL when it has none. */

    /* The loop's, while it holds the lock or has borrowed the request. */
    constraint constraint;

    /* Under the lock. */
    tenant *tenant;
    request_choice *choices;
    prompt_times *times; /* By prompt, unless it embeds. */
    uint32_t jobs_left;
    uint32_t borrowers;
    event_queue events;
    baton_error error;
    bool admitted;
    bool has_progress; /* Some has been reported. */
    double submitted_ms;
    double admitted_ms;
    uint32_t losses; /* Of the executor's state, since its last event. */
    uint64_t last_loss;
    uint32_t proposed_tokens;
    uint32_t accepted_tokens;
    uint32_t failed_sources; /* A bit for each source of guesses that has failed a choice. */
};

static inline baton_request *request_of(const sequence *seq)
{
    return seq->parent->owner;
}

/* Among all its request's. */
static inline uint32_t choice_number(const sequence *seq)
{
    return seq->parent->spec.number * seq->parent->spec.choices + seq->choice;
}

static inline request_choice *choice_of(const sequence *seq)
{
    return &request_of(seq)->choices[choice_number(seq)];
}

/* ---- While only its builder knows it ---- */

/* A scope that only one of its jobs has. */
static inline digest request_own_scope(const baton_request *request, uint32_t number)
{
    const uint64_t numbers[] = {request->id, number};
    return digest_extend(digest_start("own scope"), numbers, sizeof numbers);
}

/* Adds a job, and numbers it. */
bool request_add_job(baton_request *request, job_spec spec, baton_error *error);
/* Makes it ready to generate, once it has its stops. */
bool request_open_choices(baton_request *request, size_t prompts, uint32_t choices,
                          baton_error *error);
/* Frees all but the images of a request that the scheduler does not know, built in full or not. */
void request_clear(baton_request *request);

/* ---- Once it is submitted ---- */

/* Queues an event, and pauses the request if its reader is behind. If memory runs out, the request
 * fails and this is false. */
bool request_emit(engine_state *state, baton_request *request, const baton_event *event);
/* The same with `text` as the event's, which it leaves empty. */
bool request_emit_text(engine_state *state, baton_request *request, baton_event *event,
                       buffer *text);
/* Emits a choice's last event, with the text that was held back, and completes its sequence.
 * `end_token` is the event of the one that was sampled, or NULL. `text` is empty working space. */
void request_end_choice(engine_state *state, sequence *seq, baton_finish finish,
                        const baton_event *end_token, buffer *text);
/* So far. The waits are those of the first prompt, and the work of all is added up. */
baton_usage request_usage(const engine_state *state, const baton_request *request);
/* Completes a sequence, and its request if that was the last. */
void request_complete(engine_state *state, sequence *seq);
/* Each takes the request out of the scheduler and queues its last event, unless it has ended. */
void request_end(engine_state *state, baton_request *request, baton_event_kind kind);
void request_fail(engine_state *state, baton_request *request, const baton_error *error);

/* Between these two, the loop may let go of the lock and still use the request and its tokens. It
 * may end meanwhile, but is not freed. */
void request_borrow(engine_state *state, baton_request *request);
void request_return(engine_state *state, baton_request *request);

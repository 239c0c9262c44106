#include "engine/speculation/mtp.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/numeric.h"
#include "engine/speculation/tracked_sequence.h"
#include "propose/model_guess.h"

#define STEPS_AVERAGED 8

/* A query's state: the subject's tokens so far, with room for guesses after them. */
typedef struct {
    uint32_t count;
    baton_token tokens[];
} history;

typedef struct {
    proposal *query;
    double chance; /* That all its guesses so far are accepted. */
    bool done;
} mtp_query;

typedef struct {
    proposer base;
    const model *model;
    sampler_pool *samplers;
    /* Of the last call. Those that want another token come first. */
    mtp_query queries[COST_MAX_ROWS];
    uint32_t query_count;
    uint32_t active_count;
    double deadline_ms;
    bool awaiting;       /* A step with a row for each active query is in flight... */
    double planned_ms;   /* ...since then. */
    const float *logits; /* Its result, while tokens are drawn from it. */
} mtp_source;

static bool history_update(proposal *query)
{
    const proposal_subject *subject = query->subject;
    if (!query->state)
        query->state = calloc(1, sizeof(history) + subject->capacity * sizeof(baton_token));
    history *known = query->state;
    if (!known)
        return false;
    memcpy(known->tokens + known->count, subject->tokens + known->count,
           (subject->count - known->count) * sizeof(baton_token));
    known->count = subject->count;
    return true;
}

/* Moves those that are done behind the others, which keep their order. */
static void queries_sift(mtp_source *self)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < self->active_count; i++) {
        mtp_query item = self->queries[i];
        if (item.done)
            continue;
        self->queries[i] = self->queries[kept];
        self->queries[kept++] = item;
    }
    self->active_count = kept;
}

static void mtp_propose(proposer *base, proposal *const *queries, uint32_t count,
                        double deadline_ms)
{
    mtp_source *self = (mtp_source *)base;
    for (uint32_t i = 0; i < count; i++) {
        queries[i]->max_count = MIN(queries[i]->max_count, RECURRENT_MAX_GUESSES);
        self->queries[i] = (mtp_query){queries[i], 1, .done = !history_update(queries[i])};
    }
    self->query_count = self->active_count = count;
    self->deadline_ms = deadline_ms;
    queries_sift(self);
    /* The estimate may date from a busy moment, and only running would correct it. */
    if (clock_ms() + base->token_ms > deadline_ms)
        base->token_ms *= 0.8;
}

/* Gives up the queries whose sequences have gone, or have no room. False if that leaves none. */
static bool step_plan(mtp_source *self, engine_state *state, plan *batch)
{
    guess_row rows[COST_MAX_ROWS];
    uint32_t count = 0;
    for (mtp_query *item = self->queries; item < self->queries + self->active_count; item++) {
        const proposal *query = item->query;
        const history *known = query->state;
        rows[count] = (guess_row){subject_sequence(state, query->subject), query->count + 1,
                                  known->tokens[known->count + query->count - 1]};
        item->done = !rows[count].seq || !scheduler_provide_guess(&state->sched, rows[count]);
        count += !item->done;
    }
    queries_sift(self);
    if (count > 0)
        scheduler_plan_guesses(&state->sched, batch, rows, count);
    return count > 0;
}

guess_progress mtp_advance(proposer *source, engine_state *state, plan *batch)
{
    mtp_source *self = (mtp_source *)source;
    double now_ms = clock_ms();
    if (self->awaiting && now_ms < self->deadline_ms)
        return GUESSES_AWAITED;
    if (self->awaiting)
        mtp_give_up(source);
    if (batch && now_ms + source->token_ms <= self->deadline_ms && step_plan(self, state, batch)) {
        self->awaiting = true;
        self->planned_ms = now_ms;
        return GUESSES_PLANNED;
    }
    for (uint32_t i = 0; i < self->query_count; i++) {
        sequence *seq = subject_sequence(state, self->queries[i].query->subject);
        if (seq)
            scheduler_end_guesses(&state->sched, seq);
    }
    return GUESSES_READY;
}

double mtp_deadline_ms(const proposer *source)
{
    return ((const mtp_source *)source)->deadline_ms;
}

static void guess_draw(void *context, uint32_t row, sampler_scratch *scratch)
{
    mtp_source *self = context;
    const model *target = self->model;
    const float *logits = self->logits + row * tower_result_width(&target->tower);
    mtp_query *item = &self->queries[row];
    proposal *query = item->query;
    baton_error error;
    if (model_guess_add(query, ((history *)query->state)->tokens, logits, target->vocabulary_size,
                        scratch, &item->chance, &error)) {
        item->done = model_guess_is_enough(query, item->chance) ||
                     tokenizer_is_end(target->tokenizer, query->tokens[query->count - 1]);
        return;
    }
    log_line(LOG_WARNING, "speculation: the MTP head failed: %s", error.message);
    query->outcome = PROPOSAL_FAILED;
    item->done = true;
}

void mtp_take_logits(proposer *source, const float *logits)
{
    mtp_source *self = (mtp_source *)source;
    if (!self->awaiting)
        return;
    self->awaiting = false;
    self->logits = logits;
    sampler_pool_run(self->samplers, self->active_count, guess_draw, self);
    queries_sift(self);
    double taken_ms = clock_ms() - self->planned_ms;
    source->token_ms += (taken_ms - source->token_ms) / (source->token_ms > 0 ? STEPS_AVERAGED : 1);
}

/* A step that overruns the deadline counts as twice as slow. */
void mtp_give_up(proposer *source)
{
    mtp_source *self = (mtp_source *)source;
    if (self->awaiting)
        source->token_ms = MAX(source->token_ms, 2 * (clock_ms() - self->planned_ms));
    self->awaiting = false;
    self->active_count = 0;
}

static void mtp_leave(proposer *base, proposal *about, bool completed)
{
    (void)base;
    (void)completed;
    free(about->state);
}

static void mtp_close(proposer *base)
{
    free(base);
}

proposer *mtp_open(const model *target, sampler_pool *samplers)
{
    mtp_source *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->base = (proposer){.name = "mtp",
                            .costly = true,
                            .deferred = true,
                            .propose = mtp_propose,
                            .leave = mtp_leave,
                            .close = mtp_close};
    self->model = target;
    self->samplers = samplers;
    model_guess_priors(&self->base);
    return &self->base;
}

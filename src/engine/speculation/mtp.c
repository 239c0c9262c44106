#include "engine/speculation/mtp.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/numeric.h"
#include "engine/engine.h"
#include "propose/model_guess.h"

#define STEPS_AVERAGED 8

/* A query's state: the subject's tokens so far, with room for guesses after them. */
typedef struct {
    uint32_t count;
    baton_token tokens[];
} history;

typedef struct {
    proposer base;
    baton_engine *engine;
    sampler_scratch *scratch;
    /* The queries that want another token. */
    uint32_t count;
    proposal *queries[BATON_MAX_SLOTS];
    double chances[BATON_MAX_SLOTS];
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

static void query_keep(mtp_source *self, uint32_t index, uint32_t *kept)
{
    self->queries[*kept] = self->queries[index];
    self->chances[(*kept)++] = self->chances[index];
}

/* Needs the lock. Gives up the queries whose sequences have gone, or have no room. */
static void step_plan(mtp_source *self, plan *batch)
{
    baton_engine *engine = self->engine;
    guess_row rows[BATON_MAX_SLOTS];
    uint32_t kept = 0;
    for (uint32_t i = 0; i < self->count && kept < engine->sched.options.step_outputs; i++) {
        const proposal *query = self->queries[i];
        const history *known = query->state;
        rows[kept] = (guess_row){speculation_sequence(engine, query->subject), query->count + 1,
                                 known->tokens[known->count + query->count - 1]};
        if (rows[kept].seq && scheduler_provide_guess(&engine->sched, rows[kept]))
            query_keep(self, i, &kept);
    }
    self->count = kept;
    if (kept > 0)
        scheduler_plan_guesses(&engine->sched, batch, rows, kept);
}

static void guesses_draw(mtp_source *self, const float *logits)
{
    const model *source = self->engine->source;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < self->count; i++, logits += tower_result_width(&source->tower)) {
        proposal *query = self->queries[i];
        baton_error error;
        if (!model_guess_add(query, ((history *)query->state)->tokens, logits,
                             source->vocabulary_size, self->scratch, &self->chances[i], &error)) {
            log_line(LOG_WARNING, "speculation: the MTP head failed: %s", error.message);
            query->outcome = PROPOSAL_FAILED;
        } else if (!model_guess_is_enough(query, self->chances[i]) &&
                   !tokenizer_is_end(source->tokenizer, query->tokens[query->count - 1])) {
            query_keep(self, i, &kept);
        }
    }
    self->count = kept;
}

/* One more token for each query. A step that overruns the deadline counts as twice as slow. */
static void guesses_advance(mtp_source *self, double deadline_ms)
{
    baton_engine *engine = self->engine;
    double start_ms = clock_ms();
    const float *logits = NULL;
    pthread_mutex_lock(&engine->lock);
    /* Behind other steps it would be late, and those keep the stages busy anyway. */
    if (engine->in_flight == 0)
        step_plan(self, engine_next_plan(engine));
    else
        self->count = 0;
    if (self->count > 0)
        logits = engine_run_guesses(engine, deadline_ms);
    pthread_mutex_unlock(&engine->lock);
    if (logits) {
        guesses_draw(self, logits);
        double taken_ms = clock_ms() - start_ms;
        double *mean_ms = &self->base.token_ms;
        *mean_ms += (taken_ms - *mean_ms) / (*mean_ms > 0 ? STEPS_AVERAGED : 1);
    } else if (self->count > 0) {
        self->base.token_ms = MAX(self->base.token_ms, 2 * (clock_ms() - start_ms));
        self->count = 0;
    }
}

static void mtp_propose(proposer *base, proposal *const *queries, uint32_t count,
                        double deadline_ms)
{
    mtp_source *self = (mtp_source *)base;
    baton_engine *engine = self->engine;
    self->count = 0;
    for (uint32_t i = 0; i < count; i++) {
        queries[i]->max_count = MIN(queries[i]->max_count, RECURRENT_MAX_GUESSES);
        self->queries[self->count] = queries[i];
        self->chances[self->count] = 1;
        self->count += history_update(queries[i]);
    }
    /* The estimate may date from a busy moment, and only running would correct it. */
    if (clock_ms() + base->token_ms > deadline_ms)
        base->token_ms *= 0.8;
    while (self->count > 0 && clock_ms() + base->token_ms <= deadline_ms)
        guesses_advance(self, deadline_ms);

    pthread_mutex_lock(&engine->lock);
    for (uint32_t i = 0; i < count; i++) {
        sequence *seq = speculation_sequence(engine, queries[i]->subject);
        if (seq)
            scheduler_end_guesses(&engine->sched, seq);
    }
    pthread_mutex_unlock(&engine->lock);
}

static void mtp_leave(proposer *base, proposal *about, bool completed)
{
    (void)base;
    (void)completed;
    free(about->state);
}

static void mtp_close(proposer *base)
{
    sampler_scratch_free(((mtp_source *)base)->scratch);
    free(base);
}

proposer *mtp_open(baton_engine *engine)
{
    mtp_source *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->base = (proposer){.name = "mtp",
                            .costly = true,
                            .propose = mtp_propose,
                            .leave = mtp_leave,
                            .close = mtp_close};
    self->engine = engine;
    self->scratch = sampler_scratch_create(engine->vocabulary.size);
    model_guess_priors(&self->base);
    if (self->scratch)
        return &self->base;
    mtp_close(&self->base);
    return NULL;
}

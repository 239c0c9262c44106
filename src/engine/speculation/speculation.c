#include "engine/speculation/speculation.h"

#include <math.h>
#include <stdlib.h>

#include "engine/speculation/grammar_source.h"
#include "engine/speculation/tracked_sequence.h"

struct speculation {
    engine_lock *lock;
    speculator guesser;
    tracked_sequence *tracked;
    double step_ms; /* Of the step that is being committed. */

    /* The round. */
    track *tracks[BATON_MAX_SLOTS];
    uint32_t track_count;
    proposer *awaited; /* The deferred source that keeps it open, or NULL. */
};

speculation *speculation_open(const source_context *context, baton_error *error)
{
    speculation *self = calloc(1, sizeof *self);
    if (!self) {
        error_no_memory(error);
        return NULL;
    }
    const engine_config *config = context->config;
    self->lock = context->lock;
    speculator_init(&self->guesser,
                    &(speculator_options){.vocabulary_size = config->vocabulary.size,
                                          .max_count = config->options.spec_max,
                                          .max_rows = config->sizes.step_outputs,
                                          .deadline_ms = config->options.spec_deadline_ms,
                                          .fixed = config->options.spec_fixed,
                                          .filter = grammar_filter,
                                          .filter_context = context->lock});
    if (sources_open(context, &self->guesser, error))
        return self;
    speculation_close(self);
    return NULL;
}

void speculation_close(speculation *self)
{
    if (!self)
        return;
    engine_state *state = state_lock(self->lock);
    speculation_settle(self, state);
    state_unlock(state);
    speculator_free(&self->guesser);
    free(self);
}

void speculation_sleep(speculation *self)
{
    for (uint32_t i = 0; i < self->guesser.source_count; i++) {
        proposer *source = self->guesser.sources[i];
        if (source->sleep)
            source->sleep(source);
    }
}

void speculation_wake(speculation *self)
{
    for (uint32_t i = 0; i < self->guesser.source_count; i++) {
        proposer *source = self->guesser.sources[i];
        if (source->wake)
            source->wake(source);
    }
}

const proposal_counters *speculation_counters(const speculation *self)
{
    return &self->guesser.counters;
}

/* ---- Tracked sequences ---- */

static tracked_sequence *tracked_of(const sequence *seq)
{
    return (tracked_sequence *)choice_of(seq)->watch;
}

/* With no source, or no memory, the sequence goes on without guesses. */
static void tracked_open(speculation *self, sequence *seq)
{
    if (self->guesser.source_count == 0 || self->guesser.options.max_count == 0)
        return;
    const baton_request *request = request_of(seq);
    const job_spec *spec = &seq->parent->spec;
    tracked_sequence *item = malloc(sizeof *item);
    proposal_subject subject = {.request_id = request->id,
                                .choice = choice_number(seq),
                                .session_id = request->session_id,
                                .session = spec->session,
                                .scope = spec->scope,
                                .rules = request->sampler,
                                .expected = request->prediction,
                                .tokens = seq->tokens,
                                .count = seq->known,
                                .prompt_count = spec->prompt_count,
                                .capacity = spec->prompt_count + spec->max_tokens,
                                .owner = item};
    track *guesses = item ? track_open(&self->guesser, &subject) : NULL;
    if (!guesses) {
        free(item);
        return;
    }
    *item = (tracked_sequence){{seq, BATON_EVENT_COMPLETED}, self->tracked, .guesses = guesses};
    self->tracked = item;
    choice_of(seq)->watch = &item->watch;
}

static bool tracked_has_ended(const tracked_sequence *item)
{
    return !item->watch.seq || item->watch.seq->state == SEQUENCE_ENDED;
}

static void tracked_settle(speculation *self, const engine_state *state, tracked_sequence *item)
{
    track *guesses = item->guesses;
    if (guesses->subject.count > guesses->asked_at) {
        item->result.ended = tracked_has_ended(item);
        speculator_report(&self->guesser, guesses, item->result);
    } else if (!subject_sequence(state, &guesses->subject)) {
        speculator_discard(&self->guesser, guesses,
                           item->watch.ending == BATON_EVENT_FAILED ? BATON_DISCARD_EXECUTION_FAILED
                                                                    : BATON_DISCARD_CANCELLED);
    }
}

void speculation_settle(speculation *self, engine_state *state)
{
    if (speculation_round_is_open(self))
        return; /* It holds tracks. */
    for (tracked_sequence **link = &self->tracked, *item; (item = *link);) {
        if (item->guesses->pending)
            tracked_settle(self, state, item);
        if (!tracked_has_ended(item)) {
            link = &item->next;
            continue;
        }
        *link = item->next;
        if (item->watch.seq)
            choice_of(item->watch.seq)->watch = NULL;
        track_close(&self->guesser, item->guesses, item->watch.ending == BATON_EVENT_COMPLETED);
        free(item);
    }
}

void speculation_steps_lost(speculation *self)
{
    if (self->awaited)
        mtp_give_up(self->awaited);
    for (tracked_sequence *item = self->tracked; item; item = item->next) {
        if (item->guesses->pending)
            speculator_discard(&self->guesser, item->guesses, BATON_DISCARD_EXECUTION_FAILED);
    }
}

/* ---- Rounds ---- */

/* Lists the tracks to ask about, and returns the rows that the next step will decode. */
static uint32_t tracks_gather(speculation *self, const scheduler *sched)
{
    uint32_t rows = 0;
    self->track_count = 0;
    for (uint32_t i = 0; i < sched->running_count; i++) {
        const sequence *seq = sched->running[i];
        if (seq->parent->paused || seq->restoring || !sequence_is_caught_up(seq))
            continue;
        rows += 1 + seq->drafted;
        tracked_sequence *item = sequence_tokens_left(seq) > 1 ? tracked_of(seq) : NULL;
        if (item && !item->guesses->pending && !sequence_is_scoring(seq)) {
            item->slot = seq->slot;
            item->generation = sched->slots[seq->slot].generation;
            item->result = (verification){0};
            item->guesses->disabled |= request_of(seq)->failed_sources;
            self->tracks[self->track_count++] = item->guesses;
        }
    }
    return rows;
}

static void guesses_hand_over(const speculation *self, engine_state *state)
{
    for (uint32_t i = 0; i < self->track_count; i++) {
        const track *guesses = self->tracks[i];
        sequence *seq = subject_sequence(state, &guesses->subject);
        if (seq)
            request_of(seq)->failed_sources |= guesses->disabled;
        if (seq && guesses->guess_count > 0)
            scheduler_draft(seq, guesses->guess, guesses->guess_count);
    }
}

guess_progress speculation_propose(speculation *self, engine_state *state, plan *batch)
{
    if (!speculation_round_is_open(self)) {
        uint32_t rows = tracks_gather(self, &state->sched);
        if (self->track_count == 0 || rows >= self->guesser.options.max_rows)
            return GUESSES_READY;
        state_unlock(state);
        self->awaited = speculator_propose(&self->guesser, self->tracks, self->track_count, rows);
        state = state_lock(self->lock);
    }
    while (self->awaited) {
        guess_progress progress = mtp_advance(self->awaited, state, batch);
        if (progress != GUESSES_READY)
            return progress;
        state_unlock(state);
        self->awaited = speculator_resume(&self->guesser);
        state = state_lock(self->lock);
    }
    guesses_hand_over(self, state);
    return GUESSES_READY;
}

bool speculation_round_is_open(const speculation *self)
{
    return self->awaited != NULL;
}

double speculation_deadline_ms(const speculation *self)
{
    return self->awaited ? mtp_deadline_ms(self->awaited) : INFINITY;
}

void speculation_guesses_done(speculation *self, engine_state *state, const float *logits)
{
    if (!self->awaited)
        return;
    state_unlock(state);
    mtp_take_logits(self->awaited, logits);
    state_lock(self->lock);
}

/* ---- Steps ---- */

void speculation_step_done(speculation *self, const plan *batch, double step_ms)
{
    self->step_ms = step_ms;
    if (self->tracked && batch->load.prompt_rows == 0 && batch->moves.count == 0)
        step_cost_learn(&self->guesser.cost, batch->work->count.rows, step_ms);
}

void speculation_commit(speculation *self, engine_state *state, sequence *seq, uint32_t drafted,
                        bool accepted)
{
    tracked_sequence *item = tracked_of(seq);
    if (!item) {
        tracked_open(self, seq);
        return;
    }
    baton_request *request = request_of(seq);
    if (item->guesses->pending && item->guesses->subject.count == item->guesses->asked_at) {
        item->result.proposed = drafted;
        item->result.verify_ms = self->step_ms;
        request->proposed_tokens += drafted;
        state->status.spec_proposed_tokens += drafted;
    }
    item->result.accepted += accepted;
    request->accepted_tokens += accepted;
    state->status.spec_accepted_tokens += accepted;
    track_commit(item->guesses, seq->tokens[seq->known - 1]);
}

#include "engine/speculation/speculation.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/numeric.h"
#include "engine/engine.h"
#include "engine/speculation/grammar_source.h"
#include "engine/speculation/sources.h"

/* A sequence that the speculator tracks. The engine's thread owns it, so it outlives its request
 * for as long as it takes to settle. */
struct follower {
    follower *next;
    track *guesses;
    sequence *seq;           /* NULL once the request has ended. */
    baton_event_kind ending; /* How it did. */
    /* Its hold when it was last asked about. Generations are counted for each slot. */
    uint32_t slot;
    uint64_t generation;
    verification result;
};

struct speculation {
    speculator guesser;
    follower *followers;
    double step_ms;      /* Of the step that is being committed. */
    double planned_ms[]; /* For each of the engine's plans. */
};

bool speculation_open(baton_engine *engine, const baton_options *options, baton_error *error)
{
    speculation *self = calloc(1, sizeof *self + engine->runner->depth * sizeof(double));
    if (!self)
        return error_no_memory(error);
    engine->speculating = self;
    speculator_init(&self->guesser,
                    &(speculator_options){.vocabulary_size = engine->vocabulary.size,
                                          .max_count = options->spec_max,
                                          .max_rows = engine->sched.options.step_outputs,
                                          .deadline_ms = options->spec_deadline_ms,
                                          .fixed = options->spec_fixed,
                                          .filter = forced_count_allowed,
                                          .filter_context = engine});
    return sources_open(engine, options, &self->guesser, error);
}

void speculation_close(baton_engine *engine)
{
    if (!engine->speculating)
        return;
    speculation_settle(engine);
    speculator_free(&engine->speculating->guesser);
    free(engine->speculating);
}

void speculation_get_status(const baton_engine *engine, baton_engine_status *status)
{
    const proposal_counters *counters = &engine->speculating->guesser.counters;
    status->spec_reports = counters->reports;
    status->spec_discards = counters->discards;
    status->spec_decisions = counters->decisions;
    status->spec_late = counters->late;
    status->spec_failures = counters->failures;
}

/* ---- Requests ---- */

bool request_speculation_init(request_speculation *part, const baton_params *params,
                              const baton_info *info, baton_error *error)
{
    baton_run expected = {params->prediction, MIN(params->prediction_count, info->context)};
    if (expected.tokens && expected.count > 0) {
        baton_run prompt = params->batch[0];
        if (!tokens_check(info, expected, "prediction", error))
            return false;
        part->expected =
            prediction_create(prompt.tokens[prompt.count - 1], expected, params->monitor, error);
        if (!part->expected)
            return false;
    }
    if (!params->session_id || !*params->session_id)
        return true;
    part->session_id = strdup(params->session_id);
    return part->session_id || error_no_memory(error);
}

void request_speculation_clear(request_speculation *part)
{
    prediction_release(part->expected);
    free(part->session_id);
}

void speculation_forget(baton_request *request, baton_event_kind ending)
{
    for (uint32_t choice = 0; choice < request->choice_count; choice++) {
        follower *item = request->choices[choice].following;
        if (item) {
            item->seq = NULL;
            item->ending = ending;
        }
    }
}

/* ---- Followers ---- */

static request_speculation *part_of(const sequence *seq)
{
    return &((baton_request *)seq->parent->owner)->speculating;
}

static follower **follower_place(const sequence *seq)
{
    return &choice_of(seq)->following;
}

/* NULL when there is no source, or no memory: the sequence then goes on without guesses. */
static follower *follower_open(speculation *self, sequence *seq)
{
    if (self->guesser.source_count == 0 || self->guesser.options.max_count == 0)
        return NULL;
    const baton_request *request = seq->parent->owner;
    const job_spec *spec = &seq->parent->spec;
    follower *item = malloc(sizeof *item);
    proposal_subject subject = {.request_id = request->id,
                                .choice = choice_number(seq),
                                .session_id = request->speculating.session_id,
                                .session = spec->session,
                                .scope = spec->scope,
                                .rules = request->rules,
                                .expected = request->speculating.expected,
                                .tokens = seq->tokens,
                                .image_token = request->engine->info.image_token,
                                .count = seq->known,
                                .prompt_count = spec->prompt_count,
                                .capacity = spec->prompt_count + spec->max_tokens,
                                .owner = item};
    track *guesses = item ? track_open(&self->guesser, &subject) : NULL;
    if (!guesses) {
        free(item);
        return NULL;
    }
    *item = (follower){self->followers, guesses, seq, .ending = BATON_EVENT_COMPLETED};
    self->followers = item;
    *follower_place(seq) = item;
    return item;
}

static bool follower_has_ended(const follower *item)
{
    return !item->seq || item->seq->state == SEQUENCE_ENDED;
}

static bool follower_kept_its_slot(const scheduler *sched, const follower *item)
{
    return item->seq && sched->slots[item->slot].holder == item->seq &&
           sched->slots[item->slot].generation == item->generation;
}

sequence *speculation_sequence(const baton_engine *engine, const proposal_subject *subject)
{
    const follower *item = subject->owner;
    return follower_kept_its_slot(&engine->sched, item) ? item->seq : NULL;
}

static void follower_settle(baton_engine *engine, follower *item)
{
    speculator *guesser = &engine->speculating->guesser;
    track *guesses = item->guesses;
    if (guesses->subject.count > guesses->asked_at) {
        item->result.ended = follower_has_ended(item);
        speculator_report(guesser, guesses, item->result);
    } else if (!follower_kept_its_slot(&engine->sched, item)) {
        speculator_discard(guesser, guesses,
                           item->ending == BATON_EVENT_FAILED ? BATON_DISCARD_EXECUTION_FAILED
                                                              : BATON_DISCARD_CANCELLED);
    }
}

void speculation_settle(baton_engine *engine)
{
    speculation *self = engine->speculating;
    for (follower **link = &self->followers, *item; (item = *link);) {
        if (item->guesses->pending)
            follower_settle(engine, item);
        if (!follower_has_ended(item)) {
            link = &item->next;
            continue;
        }
        *link = item->next;
        if (item->seq)
            *follower_place(item->seq) = NULL;
        track_close(&self->guesser, item->guesses, item->ending == BATON_EVENT_COMPLETED);
        free(item);
    }
}

void speculation_steps_lost(baton_engine *engine)
{
    speculation *self = engine->speculating;
    for (follower *item = self->followers; item; item = item->next) {
        if (item->guesses->pending)
            speculator_discard(&self->guesser, item->guesses, BATON_DISCARD_EXECUTION_FAILED);
    }
}

/* ---- Steps ---- */

/* Lists the tracks to ask about, and returns the rows that the next step will decode. */
static uint32_t tracks_gather(const scheduler *sched, track **tracks, uint32_t *count)
{
    uint32_t rows = 0;
    *count = 0;
    for (uint32_t i = 0; i < sched->running_count; i++) {
        const sequence *seq = sched->running[i];
        if (seq->parent->paused || seq->restoring || !sequence_is_caught_up(seq))
            continue;
        rows += 1 + seq->drafted;
        follower *item = sequence_tokens_left(seq) > 1 ? *follower_place(seq) : NULL;
        if (item && !item->guesses->pending && !sequence_is_scoring(seq)) {
            item->slot = seq->slot;
            item->generation = sched->slots[seq->slot].generation;
            item->result = (verification){0};
            item->guesses->disabled |= part_of(seq)->disabled;
            tracks[(*count)++] = item->guesses;
        }
    }
    return rows;
}

void speculation_propose(baton_engine *engine)
{
    speculation *self = engine->speculating;
    track *tracks[BATON_MAX_SLOTS];
    uint32_t count;
    uint32_t rows = tracks_gather(&engine->sched, tracks, &count);
    if (count > 0 && rows < self->guesser.options.max_rows) {
        pthread_mutex_unlock(&engine->lock);
        speculator_propose(&self->guesser, tracks, count, rows);
        pthread_mutex_lock(&engine->lock);
        for (uint32_t i = 0; i < count; i++) {
            sequence *seq = speculation_sequence(engine, &tracks[i]->subject);
            if (seq)
                part_of(seq)->disabled |= tracks[i]->disabled;
            if (seq && tracks[i]->guess_count > 0)
                scheduler_draft(seq, tracks[i]->guess, tracks[i]->guess_count);
        }
    }
    self->planned_ms[engine_next_plan(engine) - engine->plans] = clock_ms();
}

/* The time from planning to the result is what a sequence waits, however many stages there are. */
void speculation_step_done(baton_engine *engine, const plan *batch)
{
    speculation *self = engine->speculating;
    self->step_ms = clock_ms() - self->planned_ms[batch - engine->plans];
    if (self->followers && batch->load.prompt_rows == 0 && batch->moves.count == 0)
        step_cost_learn(&self->guesser.cost, batch->work->count.rows, self->step_ms);
}

void speculation_commit(baton_engine *engine, sequence *seq, uint32_t drafted, bool accepted)
{
    follower *item = *follower_place(seq);
    if (!item) {
        follower_open(engine->speculating, seq);
        return;
    }
    request_speculation *part = part_of(seq);
    if (item->guesses->pending && item->guesses->subject.count == item->guesses->asked_at) {
        item->result.proposed = drafted;
        item->result.verify_ms = engine->speculating->step_ms;
        part->proposed += drafted;
        engine->status.spec_proposed_tokens += drafted;
    }
    item->result.accepted += accepted;
    part->accepted += accepted;
    engine->status.spec_accepted_tokens += accepted;
    track_commit(item->guesses, seq->tokens[seq->known - 1]);
}

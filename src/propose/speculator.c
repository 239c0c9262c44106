#include "propose/speculator.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/numeric.h"

#define GOOD_CHANCE 0.6 /* With an offer like this in hand, later sources are not asked. */
#define LEAST_DEADLINE_MS 10
#define HOPEFUL_CHANCE 0.95
#define FIRST_PATIENCE 8
#define MAX_PATIENCE 256
#define PROBE_COUNT 2
#define COST_FADE 0.995 /* A source that was once slow gets another try in the end. */

const char *const disposition_names[] = {
    [BATON_PROPOSAL_ALL_ACCEPTED] = "all_accepted",
    [BATON_PROPOSAL_MISMATCH] = "mismatch",
    [BATON_PROPOSAL_STOPPED] = "stopped",
    [BATON_PROPOSAL_UNUSED] = "unused",
};

const char *const discard_names[] = {
    [BATON_DISCARD_LATE] = "late",
    [BATON_DISCARD_POSITION_MISMATCH] = "position_mismatch",
    [BATON_DISCARD_INVALID_TOKENS] = "invalid_tokens",
    [BATON_DISCARD_EXECUTION_FAILED] = "execution_failed",
    [BATON_DISCARD_CANCELLED] = "cancelled",
};

void speculator_init(speculator *self, const speculator_options *options)
{
    *self = (speculator){.options = *options};
    self->options.max_rows = MIN(options->max_rows, COST_MAX_ROWS);
    step_cost_init(&self->cost);
}

void speculator_add(speculator *self, proposer *source)
{
    assert(self->source_count < MAX_SOURCES);
    self->records[self->source_count] = (acceptance){.priors = source->priors};
    self->sources[self->source_count++] = source;
}

void speculator_free(speculator *self)
{
    for (uint32_t i = 0; i < self->source_count; i++)
        self->sources[i]->close(self->sources[i]);
}

/* ---- Tracks ---- */

track *track_open(speculator *self, const proposal_subject *subject)
{
    size_t token_bytes = (size_t)subject->capacity * sizeof(baton_token);
    size_t name_bytes = subject->session_id ? strlen(subject->session_id) + 1 : 0;
    track *made = malloc(sizeof *made + token_bytes + name_bytes);
    sampler *rules = sampler_copy(subject->rules);
    if (!made || !rules) {
        free(made);
        sampler_free(rules);
        return NULL;
    }
    *made = (track){.subject = *subject};
    made->subject.rules = rules;
    baton_token *tokens = (baton_token *)(made + 1);
    for (uint32_t i = 0; i < subject->count; i++)
        tokens[i] = subject->tokens[i] < 0 ? ~subject->tokens[i] : subject->tokens[i];
    made->subject.tokens = tokens;
    prediction_hold(subject->expected);
    if (subject->session_id)
        made->subject.session_id =
            memcpy(tokens + subject->capacity, subject->session_id, name_bytes);
    for (uint32_t i = 0; i < self->source_count; i++)
        made->uses[i] = (struct source_use){
            .answer = {.subject = &made->subject, .record = {.parent = &self->records[i]}},
            .patience = FIRST_PATIENCE};
    return made;
}

void track_close(speculator *self, track *sequence, bool completed)
{
    assert(!sequence->pending);
    for (uint32_t i = 0; i < self->source_count; i++) {
        if (self->sources[i]->leave)
            self->sources[i]->leave(self->sources[i], &sequence->uses[i].answer, completed);
    }
    sampler_free((sampler *)sequence->subject.rules);
    prediction_release(sequence->subject.expected);
    free(sequence);
}

void track_commit(track *sequence, baton_token token)
{
    assert(sequence->subject.count < sequence->subject.capacity);
    ((baton_token *)sequence->subject.tokens)[sequence->subject.count++] = token;
}

/* ---- Settling ---- */

static void answer_log(log_level level, const proposer *source, const proposal *answer,
                       const char *what, const char *detail)
{
    log_line(level, "speculation: %s, request %" PRIu64 ".%u at %u: %s%s", source->name,
             answer->subject->request_id, answer->subject->choice, answer->subject->count, what,
             detail);
}

static void answer_discard(speculator *self, proposer *source, proposal *answer,
                           baton_discard_reason reason)
{
    answer_log(reason == BATON_DISCARD_CANCELLED ? LOG_DEBUG : LOG_WARNING, source, answer,
               "discarded, ", discard_names[reason]);
    self->counters.discards++;
    if (source->discard)
        source->discard(source, answer, reason);
    answer->outcome = PROPOSAL_ABSTAINED;
}

void speculator_discard(speculator *self, track *sequence, baton_discard_reason reason)
{
    for (uint32_t i = 0; i < self->source_count; i++) {
        if (sequence->uses[i].answer.outcome == PROPOSAL_OFFERED)
            answer_discard(self, self->sources[i], &sequence->uses[i].answer, reason);
    }
    sequence->pending = false;
}

static baton_proposal_receipt receipt_make(const track *sequence, verification result)
{
    uint32_t rows = sequence->subject.count - sequence->asked_at;
    bool rejected = result.accepted < MIN(result.proposed, rows);
    return (baton_proposal_receipt){.request_id = sequence->subject.request_id,
                                    .choice = sequence->subject.choice,
                                    .disposition = result.proposed == 0 ? BATON_PROPOSAL_UNUSED
                                                   : rejected           ? BATON_PROPOSAL_MISMATCH
                                                   : result.ended       ? BATON_PROPOSAL_STOPPED
                                                                  : BATON_PROPOSAL_ALL_ACCEPTED,
                                    .committed = sequence->subject.tokens + sequence->asked_at,
                                    .verified_rows = rows,
                                    .proposed = result.proposed,
                                    .accepted = result.accepted,
                                    .trimmed_rows =
                                        result.proposed ? 1 + result.proposed - rows : 0,
                                    .propose_ms = sequence->propose_ms,
                                    .verify_ms = result.verify_ms};
}

/* Guesses that got no row are judged too, so a window of zero can open again at no cost. */
static void answer_report(speculator *self, proposer *source, proposal *answer,
                          const baton_proposal_receipt *receipt)
{
    bool right = true;
    for (uint32_t i = 0; right && i < MIN(answer->count, receipt->verified_rows); i++) {
        right = answer->tokens[i] == receipt->committed[i];
        acceptance_learn(&answer->record, answer->grades[i], right);
    }
    log_line(LOG_DEBUG,
             "speculation: %s, request %" PRIu64 ".%u at %u: %s, offered %u, proposed %u, "
             "accepted %u, trimmed %u, %.2f ms to propose, %.2f ms to verify",
             source->name, receipt->request_id, receipt->choice,
             answer->subject->count - receipt->verified_rows,
             disposition_names[receipt->disposition], answer->count, receipt->proposed,
             receipt->accepted, receipt->trimmed_rows, receipt->propose_ms, receipt->verify_ms);
    self->counters.reports++;
    if (source->report)
        source->report(source, answer, receipt);
    answer->outcome = PROPOSAL_ABSTAINED;
}

void speculator_report(speculator *self, track *sequence, verification result)
{
    for (uint32_t i = 0; i < self->source_count; i++) {
        proposal *answer = &sequence->uses[i].answer;
        if (answer->outcome != PROPOSAL_OFFERED)
            continue;
        baton_proposal_receipt receipt = receipt_make(
            sequence,
            answer == sequence->chosen ? result : (verification){.verify_ms = result.verify_ms});
        answer_report(self, self->sources[i], answer, &receipt);
    }
    sequence->pending = false;
}

/* ---- Proposing ---- */

static uint32_t track_limit(const speculator *self, const track *sequence)
{
    const guess_round *round = &self->round;
    /* The last row yields a token of its own, which must be within the allowance too. */
    uint32_t usable = sequence->subject.capacity - sequence->subject.count - 1;
    uint32_t room = round->terms.max_rows - round->terms.rows;
    return MIN(MIN(usable, room), self->options.max_count);
}

static bool offer_suffices(const speculator *self, uint32_t index)
{
    const guess_round *round = &self->round;
    const guess_run *offer = &round->offers[index];
    return offer->count > 0 && (self->options.fixed || offer->chances[0] >= GOOD_CHANCE);
}

static void guesses_imagine(guess_run *out, uint32_t count, double chance)
{
    out->count = count;
    for (uint32_t i = 0; i < count; i++)
        out->chances[i] = (float)(chance * (i ? out->chances[i - 1] : 1));
}

/* A source that is not worth asking is probed ever more rarely, if it would pay at its best. */
static uint32_t probe_count(struct source_use *use, guess_budget terms)
{
    guess_run hope;
    guesses_imagine(&hope, BATON_MAX_PROPOSAL, HOPEFUL_CHANCE);
    guess_budget_choose(&hope, 1, &terms);
    if (++use->rested < use->patience || hope.taken == 0)
        return 0;
    use->rested = 0;
    use->patience = MIN(2 * use->patience, MAX_PATIENCE);
    return PROBE_COUNT;
}

/* Lowers each `max_count` to what may pay for the asking, by the sequence's recent acceptance. */
static void queries_ration(const speculator *self, uint32_t which)
{
    const guess_round *round = &self->round;
    proposer *source = self->sources[which];
    source->call_ms *= COST_FADE;
    source->token_ms *= COST_FADE;
    guess_budget terms = round->terms;
    terms.call_ms = source->call_ms;
    terms.token_ms = source->token_ms;
    guess_run imagined[COST_MAX_ROWS];
    for (uint32_t i = 0; i < round->count; i++) {
        const proposal *query = &round->tracks[i]->uses[which].answer;
        guesses_imagine(&imagined[i], query->max_count,
                        acceptance_chance(&query->record, GUESS_UNGRADED));
    }
    double rate = guess_budget_choose(imagined, round->count, &terms);
    const double *ms = terms.cost->ms;
    /* Half of the mean, since the first further rows are often nearly free. */
    double row_ms = (ms[terms.max_rows] - ms[terms.rows]) / (terms.max_rows - terms.rows);
    double further_ms = row_ms / 2 + terms.token_ms / round->count;
    for (uint32_t i = 0; i < round->count; i++) {
        struct source_use *use = &round->tracks[i]->uses[which];
        proposal *query = &use->answer;
        if (query->max_count == 0)
            continue;
        /* Twice as many, since the source's grades may show that this run is better than most. */
        uint32_t worth = imagined[i].taken ? 2 * imagined[i].taken + 1 : probe_count(use, terms);
        query->max_count = MIN(query->max_count, worth);
        query->least_chance = rate * further_ms / acceptance_chance(&query->record, GUESS_UNGRADED);
        if (imagined[i].taken)
            use->patience = FIRST_PATIENCE;
    }
}

static bool answer_is_valid(const speculator *self, const proposal *answer)
{
    bool valid = answer->count > 0 && answer->count <= answer->max_count;
    for (uint32_t i = 0; valid && i < answer->count; i++)
        valid = (uint32_t)answer->tokens[i] < self->options.vocabulary_size;
    return valid;
}

/* Deals with every outcome but a usable offer, for which it is true. */
static bool answer_screen(speculator *self, proposer *source, proposal *answer)
{
    switch (answer->outcome) {
    case PROPOSAL_ABSTAINED:
        return false;
    case PROPOSAL_OFFERED:
        self->counters.decisions++;
        if (answer_is_valid(self, answer))
            return true;
        answer_discard(self, source, answer, BATON_DISCARD_INVALID_TOKENS);
        break;
    case PROPOSAL_MISPLACED:
        self->counters.decisions++;
        answer_discard(self, source, answer, BATON_DISCARD_POSITION_MISMATCH);
        break;
    case PROPOSAL_LATE:
        self->counters.late++;
        answer_log(LOG_WARNING, source, answer, "late", "");
        break;
    case PROPOSAL_FAILED:
        self->counters.failures++;
        answer_log(LOG_WARNING, source, answer, "disabled", "");
        break;
    }
    answer->outcome = PROPOSAL_ABSTAINED;
    acceptance_learn(&answer->record, GUESS_UNGRADED, false);
    return false;
}

static void offer_consider(speculator *self, uint32_t index, proposal *answer)
{
    guess_round *round = &self->round;
    const speculator_options *options = &self->options;
    guess_run *best = &round->offers[index];
    answer->count = options->filter(options->filter_context, answer);
    if (answer->count == 0) {
        acceptance_learn(&answer->record, GUESS_UNGRADED, false);
        return;
    }
    if (best->count > 0 &&
        acceptance_chance(&answer->record, answer->grades[0]) <= best->chances[0])
        return;
    round->tracks[index]->chosen = answer;
    best->count = answer->count;
    double chance = 1;
    for (uint32_t i = 0; i < answer->count; i++) {
        chance *= acceptance_chance(&answer->record, answer->grades[i]);
        best->chances[i] = (float)chance;
    }
}

/* False if there was nothing to ask it. */
static bool source_ask(speculator *self, uint32_t which)
{
    const guess_round *round = &self->round;
    proposer *source = self->sources[which];
    for (uint32_t i = 0; i < round->count; i++) {
        struct source_use *use = &round->tracks[i]->uses[which];
        bool wanted = !(round->tracks[i]->disabled & 1U << which) && !offer_suffices(self, i);
        use->answer.max_count = wanted ? track_limit(self, round->tracks[i]) : 0;
        use->answer.count = 0;
    }
    if (source->costly && !self->options.fixed)
        queries_ration(self, which);
    proposal *queries[COST_MAX_ROWS];
    uint32_t count = 0;
    for (uint32_t i = 0; i < round->count; i++) {
        if (round->tracks[i]->uses[which].answer.max_count > 0)
            queries[count++] = &round->tracks[i]->uses[which].answer;
    }
    if (count == 0 || (source->costly && clock_ms() >= round->deadline_ms))
        return false;
    source->propose(source, queries, count, round->deadline_ms);
    return true;
}

static void answers_take(speculator *self, uint32_t which)
{
    const guess_round *round = &self->round;
    proposer *source = self->sources[which];
    for (uint32_t i = 0; i < round->count; i++) {
        proposal *answer = &round->tracks[i]->uses[which].answer;
        if (answer->outcome == PROPOSAL_FAILED)
            round->tracks[i]->disabled |= 1U << which;
        if (answer_screen(self, source, answer))
            offer_consider(self, i, answer);
    }
}

static void guesses_choose(speculator *self)
{
    guess_round *round = &self->round;
    guess_budget_choose(round->offers, round->count, &round->terms);
    double elapsed_ms = clock_ms() - round->start_ms;
    for (uint32_t i = 0; i < round->count; i++) {
        track *sequence = round->tracks[i];
        const guess_run *offer = &round->offers[i];
        sequence->pending = true;
        sequence->propose_ms = elapsed_ms;
        sequence->guess = sequence->chosen ? sequence->chosen->tokens : NULL;
        sequence->guess_count = self->options.fixed ? offer->count : offer->taken;
        sequence->subject.decode_step++;
    }
}

static proposer *round_continue(speculator *self)
{
    for (uint32_t *which = &self->round.source; *which < self->source_count; ++*which) {
        if (!source_ask(self, *which))
            continue;
        if (self->sources[*which]->deferred)
            return self->sources[*which];
        answers_take(self, *which);
    }
    guesses_choose(self);
    return NULL;
}

proposer *speculator_propose(speculator *self, track *const *tracks, uint32_t count, uint32_t rows)
{
    const speculator_options *options = &self->options;
    assert(count <= rows && rows < options->max_rows);
    double start_ms = clock_ms();
    double allowed_ms = options->deadline_ms > 0 ? options->deadline_ms
                                                 : fmax(self->cost.ms[rows], LEAST_DEADLINE_MS);
    self->round = (guess_round){
        tracks, count, .terms = {.cost = &self->cost, .rows = rows, .max_rows = options->max_rows},
        .start_ms = start_ms, .deadline_ms = start_ms + allowed_ms};
    for (uint32_t i = 0; i < count; i++) {
        tracks[i]->chosen = NULL;
        tracks[i]->asked_at = tracks[i]->subject.count;
    }
    return round_continue(self);
}

proposer *speculator_resume(speculator *self)
{
    answers_take(self, self->round.source++);
    return round_continue(self);
}

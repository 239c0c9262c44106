/* The window against simulated machines and sources: it must come close to the best fixed choice,
 * which it is not told, from noisy timings alone. No clock is read. */
#include <math.h>

#include "base/numeric.h"
#include "compute/step.h"
#include "propose/model_guess.h"
#include "propose/speculator.h"
#include "support/testing.h"

#define OFFER 32
#define MAX_STREAMS 8

typedef double machine(uint32_t rows);

static double linear(uint32_t rows)
{
    return 18 + 6.1 * rows;
}

static double stairs(uint32_t rows)
{
    uint32_t tiles = rows / 4;
    return 90 + 115.0 * tiles + 20 * (rows % 4) - (rows == 4) * 45;
}

static double memory_bound(uint32_t rows)
{
    return fmax(50 + 0.1 * rows, 3.0 * rows);
}

static double compute_bound(uint32_t rows)
{
    return 0.02 + 0.4 * rows;
}

static machine *const machines[] = {linear, stairs, memory_bound, compute_bound};

typedef struct {
    machine *ms;
    step_cost cost;
    acceptance source;
    acceptance records[MAX_STREAMS];
    random_source random;
    double load; /* Slows every step, and wanders. */
} world;

static const float priors[GUESS_GRADES] = {0.6F};

static void world_init(world *self, machine *ms, uint64_t seed)
{
    *self = (world){ms, .source.priors = priors, .random = {seed}, .load = 1};
    step_cost_init(&self->cost);
    for (uint32_t i = 0; i < MAX_STREAMS; i++)
        self->records[i].parent = &self->source;
}

static double expected_tokens(double hit_rate, uint32_t guesses)
{
    return (1 - pow(hit_rate, guesses + 1)) / (1 - hit_rate);
}

static double step_time(world *self, uint32_t rows)
{
    self->load = fmin(fmax(self->load * (1 + 0.03 * random_float(&self->random)), 1), 3);
    double stall = random_below(&self->random, 50) == 0 ? 4 : 1;
    return self->ms(rows) * self->load * stall * (1 + 0.1 * random_float(&self->random));
}

/* The tokens a millisecond that its choices would get from a quiet machine. */
static double world_run(world *self, uint32_t streams, double hit_rate, uint32_t steps)
{
    double tokens = 0;
    double ms = 0;
    while (steps-- > 0) {
        guess_run runs[MAX_STREAMS];
        for (uint32_t i = 0; i < streams; i++) {
            runs[i].count = OFFER;
            for (uint32_t at = 0; at < OFFER; at++)
                runs[i].chances[at] = (float)pow(acceptance_chance(&self->records[i], 0), at + 1);
        }
        guess_budget_choose(runs, streams,
                            &(guess_budget){&self->cost, streams, .max_rows = COST_MAX_ROWS});
        uint32_t rows = streams;
        for (uint32_t i = 0; i < streams; i++) {
            rows += runs[i].taken;
            tokens += expected_tokens(hit_rate, runs[i].taken);
            bool right = true;
            for (uint32_t at = 0; right && at <= runs[i].taken; at++) {
                right = random_below(&self->random, 1000) < 1000 * hit_rate;
                acceptance_learn(&self->records[i], 0, right);
            }
        }
        require(rows <= COST_MAX_ROWS);
        ms += self->ms(rows);
        step_cost_learn(&self->cost, rows, step_time(self, rows));
    }
    return tokens / ms;
}

static double best_fixed_rate(machine *ms, uint32_t streams, double hit_rate)
{
    double best = 0;
    for (uint32_t guesses = 0; guesses <= OFFER && streams * (1 + guesses) <= COST_MAX_ROWS;
         guesses++)
        best =
            fmax(best, streams * expected_tokens(hit_rate, guesses) / ms(streams * (1 + guesses)));
    return best;
}

static void it_nears_the_best_window_and_never_loses_much(void **state)
{
    (void)state;
    const double hit_rates[] = {0.02, 0.3, 0.7, 0.97};
    for (uint32_t i = 0; i < COUNT_OF(machines) * COUNT_OF(hit_rates) * 2; i++) {
        machine *ms = machines[i / 8];
        double hit_rate = hit_rates[i / 2 % 4];
        uint32_t streams = i % 2 ? MAX_STREAMS : 1;
        static world simulated;
        world_init(&simulated, ms, i);
        double rate = world_run(&simulated, streams, hit_rate, 400);
        double of_best = rate / best_fixed_rate(ms, streams, hit_rate);
        double of_plain = rate * ms(streams) / streams;
        if (of_best < 0.93 || (of_plain < 0.97 && ms != compute_bound))
            fail_msg("machine %u, %u streams, acceptance %g: %.3f of the best, %.3f of none", i / 8,
                     streams, hit_rate, of_best, of_plain);
    }
}

static void it_closes_and_opens_again(void **state)
{
    (void)state;
    static world simulated;
    world_init(&simulated, linear, 1);
    double plain = 1 / linear(1);
    assert_true(world_run(&simulated, 1, 0.97, 100) > 2.5 * plain);
    world_run(&simulated, 1, 0.02, 400);
    assert_true(world_run(&simulated, 1, 0.02, 400) > 0.99 * plain);
    world_run(&simulated, 1, 0.97, 150);
    assert_true(world_run(&simulated, 1, 0.97, 100) > 2.5 * plain);
}

static void a_source_that_takes_as_long_as_the_model_gets_nothing(void **state)
{
    (void)state;
    step_cost cost;
    step_cost_init(&cost);
    guess_run sure = {2, {1, 1}, 0};
    guess_budget terms = {&cost, .rows = 1, .max_rows = COST_MAX_ROWS};
    guess_budget_choose(&sure, 1, &terms);
    assert_int_equal(sure.taken, 2);
    terms.token_ms = cost.ms[1];
    guess_budget_choose(&sure, 1, &terms);
    assert_int_equal(sure.taken, 0);
}

/* ---- A source that costs time, such as a draft model or an MTP head ---- */

typedef struct {
    proposer base;
    double guess_ms;
    double spent_ms;
} costly_source;

static void costly_propose(proposer *base, proposal *const *queries, uint32_t count,
                           double deadline_ms)
{
    (void)count;
    (void)deadline_ms;
    costly_source *self = (costly_source *)base;
    proposal *query = queries[0];
    double chance = 1;
    do {
        query->tokens[query->count] = 0;
        query->grades[query->count++] = 0;
        chance *= acceptance_chance(&query->record, 0);
        self->spent_ms += self->guess_ms;
        base->token_ms += (self->guess_ms - base->token_ms) / (base->token_ms > 0 ? 8 : 1);
    } while (!model_guess_is_enough(query, chance));
    query->outcome = PROPOSAL_OFFERED;
}

static uint32_t all_allowed(void *context, const proposal *answer)
{
    (void)context;
    return answer->count;
}

/* The speed of one stream, against that with no source. */
static double costly_run(speculator *guesser, track *sequence, double hit_rate, uint32_t steps)
{
    costly_source *source = (costly_source *)guesser->sources[0];
    random_source random = {steps};
    uint32_t start = sequence->subject.count;
    source->spent_ms = 0;
    while (steps-- > 0) {
        speculator_propose(guesser, &sequence, 1, 1);
        verification result = {.proposed = sequence->guess_count};
        for (bool right = true; right; result.accepted += right) {
            right = random_below(&random, 1000) < 1000 * hit_rate;
            track_commit(sequence, !right);
            right &= result.accepted < result.proposed;
        }
        speculator_report(guesser, sequence, result);
        source->spent_ms += memory_bound(1 + result.proposed);
        step_cost_learn(&guesser->cost, 1 + result.proposed, memory_bound(1 + result.proposed));
    }
    return (sequence->subject.count - start) * memory_bound(1) / source->spent_ms;
}

static void a_costly_source_is_left_alone_while_it_is_wrong(void **state)
{
    (void)state;
    const double shares[] = {0.03, 0.06, 0.1, 0.2, 0.4}; /* Of a step, for each guess. */
    baton_error error;
    sampler *rules = sampler_create(&(baton_params){.sampling = {.top_p = 1, .repeat_penalty = 1}},
                                    0, &(sampler_vocabulary){.size = 2}, &error);
    require(rules);
    for (size_t i = 0; i < COUNT_OF(shares); i++) {
        costly_source source = {
            {.name = "costly", .priors = {0.6F}, .costly = true, .propose = costly_propose},
            .guess_ms = shares[i] * memory_bound(1)};
        static speculator guesser;
        speculator_init(&guesser, &(speculator_options){2, RECURRENT_MAX_GUESSES, COST_MAX_ROWS,
                                                        INFINITY, .filter = all_allowed});
        speculator_add(&guesser, &source.base);
        proposal_subject subject = {
            .rules = rules, .tokens = &(baton_token){1}, .count = 1, .capacity = 1 << 16};
        track *sequence = track_open(&guesser, &subject);
        require(sequence);
        double wrong = costly_run(&guesser, sequence, 0, 600);
        costly_run(&guesser, sequence, 0.9, 1500);
        double right = costly_run(&guesser, sequence, 0.9, 200);
        track_close(&guesser, sequence, true);
        if (wrong < 0.98 || right < 1.5)
            fail_msg("at %g of a step: %.3f when wrong, %.3f when right", shares[i], wrong, right);
    }
    sampler_free(rules);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_nears_the_best_window_and_never_loses_much),
        cmocka_unit_test(it_closes_and_opens_again),
        cmocka_unit_test(a_source_that_takes_as_long_as_the_model_gets_nothing),
        cmocka_unit_test(a_costly_source_is_left_alone_while_it_is_wrong),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

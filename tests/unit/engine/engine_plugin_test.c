/* A plug-in that misbehaves harms no request, and each of its decisions is settled once. The
 * oracle checks the contract of every call. */
#include <poll.h>

#include "backend/devices.h"
#include "base/numeric.h"
#include "engine/engine.h"
#include "support/oracle.h"
#include "support/testing.h"

#define LENGTH 40

static reply expected;

static baton_params usual(const baton_engine *engine)
{
    baton_params params = params_of(engine, 0, 0, 20, LENGTH);
    params.choices = 2;
    return params;
}

static int setup(void **state)
{
    tiny_setup(state);
    baton_engine *engine = engine_start(tiny_options());
    expected = request_run(engine, usual(engine));
    baton_close(engine);
    return 0;
}

static baton_options options_with(oracle_conduct conduct, double deadline_ms)
{
    baton_options options = oracle_options(tiny_options());
    options.spec_max = 4;
    options.spec_deadline_ms = deadline_ms;
    oracle.conduct = conduct;
    for (uint32_t i = 0; i < ORACLE_REQUESTS; i++)
        oracle.replies[i] = &expected;
    return options;
}

static baton_usage finish_exact(baton_request *request)
{
    reply got = request_finish(request);
    assert_true(replies_equal(&got, &expected));
    return got.usage;
}

static baton_usage run_exact(baton_engine *engine)
{
    return finish_exact(request_start(engine, usual(engine)));
}

static void bad_offers_are_discarded_with_their_reason(void **state)
{
    (void)state;
    const struct {
        oracle_conduct conduct;
        baton_discard_reason reason;
    } cases[] = {
        {ORACLE_TOO_MANY, BATON_DISCARD_INVALID_TOKENS},
        {ORACLE_OUT_OF_RANGE, BATON_DISCARD_INVALID_TOKENS},
        {ORACLE_MISPLACED, BATON_DISCARD_POSITION_MISMATCH},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        baton_engine *engine = engine_start(options_with(cases[i].conduct, PATIENCE_MS));
        run_exact(engine);
        oracle_expect_settled(engine);
        /* It is not asked before the first token, nor for the last. */
        assert_int_equal(oracle.discards[cases[i].reason], 2 * (LENGTH - 2));
        assert_int_equal(status_of(engine).spec_proposed_tokens, 0);
        baton_close(engine);
    }
}

static void an_error_turns_it_off_for_that_request_alone(void **state)
{
    (void)state;
    baton_options options = options_with(ORACLE_FAILS, PATIENCE_MS);
    options.slots = 1; /* So the second choice starts after the first has seen the error. */
    baton_engine *engine = engine_start(options);
    assert_int_equal(run_exact(engine).accepted_tokens, 0);
    assert_int_equal(oracle.queries, 1);
    assert_int_equal(status_of(engine).spec_failures, 1);
    oracle.conduct = ORACLE_RIGHT;
    assert_true(run_exact(engine).accepted_tokens > LENGTH);
    oracle_expect_settled(engine);
    baton_close(engine);
}

static void a_failed_report_is_only_counted(void **state)
{
    (void)state;
    baton_engine *engine = engine_start(options_with(ORACLE_REPORTS_FAIL, PATIENCE_MS));
    assert_true(run_exact(engine).accepted_tokens > LENGTH);
    oracle_expect_settled(engine);
    assert_int_equal(status_of(engine).spec_failures, oracle.decisions);
    assert_int_equal(oracle.dispositions[BATON_PROPOSAL_STOPPED], 2);
    baton_close(engine);
}

/* On a busy machine a short deadline may pass before the plug-in's thread has run at all. */
static void run_until(baton_engine *engine, const atomic_uint *count)
{
    for (uint32_t turn = 0; *count == 0; turn++) {
        require(turn < ORACLE_REQUESTS / 2);
        run_exact(engine);
    }
}

static void requests_finish_while_a_query_hangs(void **state)
{
    (void)state;
    baton_engine *engine = engine_start(options_with(ORACLE_RIGHT, 50));
    oracle.holds_queries = true;
    run_until(engine, &oracle.queries);
    uint64_t late = status_of(engine).spec_late;
    assert_true(late > 0);
    assert_int_equal(run_exact(engine).accepted_tokens, 0);
    assert_int_equal(status_of(engine).spec_late, late); /* No step has waited for it again. */
    assert_int_equal(oracle.queries, 1);
    oracle.holds_queries = false;
    oracle_expect_settled(engine);
    assert_int_equal(oracle.discards[BATON_DISCARD_LATE], 1);
    run_until(engine, &oracle.accepted);
    oracle_expect_settled(engine);
    baton_close(engine);
}

static void requests_finish_while_a_report_hangs(void **state)
{
    (void)state;
    baton_engine *engine = engine_start(options_with(ORACLE_RIGHT, 50));
    oracle.holds_reports = true;
    run_until(engine, &oracle.accepted);
    assert_true(status_of(engine).spec_late > 0);
    assert_int_equal(run_exact(engine).accepted_tokens, 0);
    oracle.holds_reports = false;
    oracle_expect_settled(engine);
    baton_close(engine);
}

/* Whatever the timing makes of it: answers come early, late or never, and requests are cancelled.
 */
static void an_erratic_plugin_is_told_every_token_once(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 6; seed++) {
        random_source random = {seed};
        baton_options options = options_with(ORACLE_OFTEN_WRONG, 1.5);
        options.spec_fixed = seed % 3 > 0;
        options.slots = 5;
        baton_engine *engine = engine_start(options);
        baton_request *requests[ORACLE_REQUESTS];
        for (uint32_t i = 0; i < ORACLE_REQUESTS; i++)
            requests[i] = request_start(engine, usual(engine));
        for (uint32_t i = 0; i < ORACLE_REQUESTS; i++) {
            oracle.holds_queries = random_below(&random, 4) == 0;
            oracle.holds_reports = random_below(&random, 6) == 0;
            poll(NULL, 0, (int)random_below(&random, 3));
            if (random_below(&random, 3) == 0)
                baton_release(requests[i]);
            else
                finish_exact(requests[i]);
        }
        oracle.holds_queries = oracle.holds_reports = false;
        baton_close(engine);
        assert_null(oracle.breach);
        assert_int_equal(oracle.open_choices, 0);
    }
}

static void a_request_may_go_while_its_query_runs(void **state)
{
    (void)state;
    baton_engine *engine = engine_start(options_with(ORACLE_RIGHT, PATIENCE_MS));
    oracle.holds_queries = true;
    baton_request *request = request_start(engine, usual(engine));
    await(oracle.queries == 1);
    baton_release(request);
    oracle.holds_queries = false;
    oracle_expect_settled(engine);
    assert_true(oracle.decisions > 0);
    assert_int_equal(oracle.discards[BATON_DISCARD_CANCELLED], oracle.decisions);
    baton_close(engine);
}

static bool (*sound_run)(backend *, const step *, const float *, float *, baton_error *);

static bool guesses_break_it(backend *self, const step *work, const float *input, float *output,
                             baton_error *error)
{
    if (step_spans(work)->outputs > 1)
        return error_set(error, BATON_ERROR_IO, "the device fell off");
    return sound_run(self, work, input, output, error);
}

static backend *brittle_open(const char *name, const backend_options *options, baton_error *error)
{
    backend *device = backend_open(name, options, error);
    require(device);
    sound_run = device->run;
    device->run = guesses_break_it;
    return device;
}

static void a_failed_step_discards_its_decisions(void **state)
{
    (void)state;
    baton_options options = options_with(ORACLE_RIGHT, PATIENCE_MS);
    baton_engine *engine = engine_open(&options, brittle_open, NULL);
    require(engine);
    assert_int_equal(request_run(engine, usual(engine)).ending, BATON_EVENT_FAILED);
    oracle_expect_settled(engine);
    assert_true(oracle.decisions > 0);
    assert_int_equal(oracle.discards[BATON_DISCARD_EXECUTION_FAILED], oracle.decisions);
    baton_close(engine);
}

/* Last, since the plug-in's thread outlives its engine. */
static void the_engine_closes_without_a_plugin_that_hangs(void **state)
{
    (void)state;
    baton_engine *engine = engine_start(options_with(ORACLE_RIGHT, 50));
    oracle.holds_queries = true;
    run_until(engine, &oracle.queries);
    baton_close(engine);
    oracle.holds_queries = false;
    await(oracle.decisions == 1);
    poll(NULL, 0, 50);
    assert_int_equal(oracle.discards[BATON_DISCARD_LATE], 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_offers_are_discarded_with_their_reason),
        cmocka_unit_test(an_error_turns_it_off_for_that_request_alone),
        cmocka_unit_test(a_failed_report_is_only_counted),
        cmocka_unit_test(requests_finish_while_a_query_hangs),
        cmocka_unit_test(requests_finish_while_a_report_hangs),
        cmocka_unit_test(an_erratic_plugin_is_told_every_token_once),
        cmocka_unit_test(a_request_may_go_while_its_query_runs),
        cmocka_unit_test(a_failed_step_discards_its_decisions),
        cmocka_unit_test(the_engine_closes_without_a_plugin_that_hangs),
    };
    return cmocka_run_group_tests(tests, setup, tiny_teardown);
}

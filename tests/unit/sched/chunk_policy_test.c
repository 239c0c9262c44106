/* The prefill policies: their options, their sizes and what they learn. */
#include <math.h>

#include "base/numeric.h"
#include "sched/chunk_policy.h"
#include "support/testing.h"

#define LONG_PROMPT 100000

static const baton_options usual = {.prefill_chunk = 200,
                                    .prefill_start = 128,
                                    .prefill_step = 128,
                                    .prefill_max = 512,
                                    .prefill_target_ms = 100};

static chunk_policy policy_make(const char *name, const char *schedule)
{
    baton_options options = usual;
    options.prefill_policy = name;
    options.prefill_schedule = schedule;
    chunk_policy policy;
    require(chunk_policy_init(&policy, &options, NULL));
    return policy;
}

static uint32_t rows_alone(const chunk_policy *policy, chunk_state prompt, uint32_t remaining)
{
    return chunk_policy_rows(policy, &prompt, &(step_load){0}, 0, remaining);
}

static void fixed_and_scheduled_sizes(void **state)
{
    (void)state;
    chunk_policy fixed = policy_make(" FIXED\t", NULL);
    assert_int_equal(rows_alone(&fixed, (chunk_state){.chunks = 7}, LONG_PROMPT), 200);
    assert_int_equal(rows_alone(&fixed, (chunk_state){0}, 9), 9);
    const char *names[] = {"Schedule", "fixed", NULL};
    const uint32_t sizes[] = {128, 256, 384, 384, 384};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        chunk_policy policy = policy_make(names[i], "128, 256 ,384");
        assert_int_equal(chunk_policy_largest(&policy), 384);
        for (uint32_t chunk = 0; chunk < COUNT_OF(sizes); chunk++)
            assert_int_equal(rows_alone(&policy, (chunk_state){.chunks = chunk}, LONG_PROMPT),
                             sizes[chunk]);
    }
}

static void expect_refused(baton_options options, const char *flag)
{
    chunk_policy policy;
    baton_error error;
    assert_false(chunk_policy_init(&policy, &options, &error));
    assert_string_equal(error.field, flag);
    assert_contains(error.message, flag);
}

#define EXPECT_REFUSED(member, value, flag) \
    do {                                    \
        baton_options changed = usual;      \
        changed.member = (value);           \
        expect_refused(changed, flag);      \
    } while (0)

static void bad_options_name_their_flag(void **state)
{
    (void)state;
    const char *policies[] = {"", "fast", "fixed x", "adaptive-"};
    const char *schedules[] = {"", "0", "128,", ",128", "1,,2", "12x", "-4", "1.5", "4294967297"};
    const double targets[] = {0, -1, NAN, INFINITY};
    for (size_t i = 0; i < COUNT_OF(policies); i++)
        EXPECT_REFUSED(prefill_policy, policies[i], "prefill-policy");
    for (size_t i = 0; i < COUNT_OF(schedules); i++)
        EXPECT_REFUSED(prefill_schedule, schedules[i], "prefill-schedule");
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        EXPECT_REFUSED(prefill_target_ms, targets[i], "prefill-target-ms");
    EXPECT_REFUSED(prefill_policy, "schedule", "prefill-schedule");
    EXPECT_REFUSED(prefill_chunk, 0, "prefill-chunk");
    EXPECT_REFUSED(prefill_chunk, CHUNK_MAX_ROWS + 1, "prefill-chunk");
    EXPECT_REFUSED(prefill_start, 0, "prefill-start");
    EXPECT_REFUSED(prefill_start, 513, "prefill-start");
    EXPECT_REFUSED(prefill_step, 0, "prefill-step");
    EXPECT_REFUSED(prefill_max, 0, "prefill-max");
}

static void the_ceiling_keeps_a_chunk_within_the_target(void **state)
{
    (void)state;
    chunk_policy policy = policy_make("adaptive-ramp", NULL);
    const double rates[] = {0.3, 0.25, 50, 1e-300, 0, -1, NAN, INFINITY};
    const uint32_t sizes[] = {256, 384, 128, 512, 512, 512, 512, 512};
    for (size_t i = 0; i < COUNT_OF(rates); i++)
        assert_int_equal(chunk_policy_ceiling(&policy, rates[i]), sizes[i]);
}

static void the_ramp_follows_waits_and_writes(void **state)
{
    (void)state;
    chunk_policy policy = policy_make("adaptive", NULL);
    chunk_state prompt = {0};
    assert_int_equal(rows_alone(&policy, prompt, 200), 200);
    assert_int_equal(rows_alone(&policy, prompt, 201), 128);
    const struct {
        double wait_ms, write_ms;
        uint32_t next;
    } cases[] = {{6, 2, 256},   {0, 0, 384},   {0, 0, 512},    {0, 0, 512},
                 {10, 0, 512},  {0, 6, 512},   {10.1, 0, 384}, {6.1, 0, 384},
                 {0, 2.1, 384}, {0, 6.1, 256}, {99, 0, 128},   {99, 0, 128}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        chunk_state_learn(&prompt, &policy, 128,
                          (step_timing){8, cases[i].wait_ms, .write_ms = cases[i].write_ms});
        assert_int_equal(rows_alone(&policy, prompt, LONG_PROMPT), cases[i].next);
    }
}

static void the_rate_comes_from_the_largest_then_slowest_sample(void **state)
{
    (void)state;
    chunk_policy policy = policy_make(NULL, NULL);
    chunk_state prompt = {0};
    const struct {
        uint32_t rows;
        double ms, rate;
    } samples[] = {{128, 128, 1},   {256, 64, 0.25},   {128, 999, 0.25},
                   {256, 32, 0.25}, {256, 80, 0.3125}, {512, NAN, 0.3125}};
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        chunk_state_learn(&prompt, &policy, samples[i].rows,
                          (step_timing){.compute_ms = samples[i].ms});
        assert_true(prompt.ms_per_row == samples[i].rate);
    }
    assert_int_equal(rows_alone(&policy, prompt, LONG_PROMPT), 256);
}

/* With no stream to protect, a step may take 800 ms. */
static void a_chunk_that_is_cut_short_fills_whole_tiles(void **state)
{
    (void)state;
    chunk_policy policy = policy_make("adaptive", NULL);
    policy.ms_per_work = 800 / 126.5;
    assert_int_equal(rows_alone(&policy, (chunk_state){0}, LONG_PROMPT), 112);
    policy.ms_per_work = 800 / 62.5;
    assert_int_equal(rows_alone(&policy, (chunk_state){0}, LONG_PROMPT), 60);
}

static void a_short_tail_joins_the_last_chunk_unless_a_stream_waits(void **state)
{
    (void)state;
    chunk_policy policy = policy_make("adaptive", NULL);
    chunk_state prompt = {.chunks = 1};
    assert_int_equal(rows_alone(&policy, prompt, 160), 160);
    assert_int_equal(rows_alone(&policy, prompt, 161), 128);
    policy.ms_per_work = 100 / 128.5;
    step_load watched = {.streams_running = true};
    assert_int_equal(chunk_policy_rows(&policy, &prompt, &watched, 0, 160), 128);
    prompt.growth = policy.max - policy.start;
    assert_int_equal(rows_alone(&policy, prompt, policy.max + 1), policy.max);
}

/* A machine that takes 40 ms to read the weights and 8 ms a row, and on which attention costs
 * twice what the policy assumes. */
static void a_stream_pauses_for_about_the_target(void **state)
{
    (void)state;
    baton_options options;
    chunk_policy policy;
    baton_options_init(&options);
    require(chunk_policy_init(&policy, &options, NULL));
    policy.position_work = 1.0 / 8000;
    double total_ms = 0;
    uint32_t steps = 0;
    for (uint32_t position = 0; position < 8000; steps++) {
        step_load load = {.streams_running = true, .rows = 1, .work = 1};
        uint32_t rows = chunk_policy_rows(&policy, &(chunk_state){0}, &load, position, LONG_PROMPT);
        load.rows += rows;
        load.work += chunk_policy_work(&policy, position, rows);
        double ms = 40 + 8 + rows * 8 * (1 + position / 4000.0);
        assert_true(rows > 0 && load.rows % 4 == 0 && ms <= 300);
        chunk_policy_learn(&policy, &load, (step_timing){.compute_ms = ms});
        position += rows;
        total_ms += ms;
    }
    assert_true(total_ms / steps > 180);
}

/* A step takes ten seconds whatever its size, so smaller chunks would only be slower. */
static void chunks_stay_large_while_experts_come_from_disk(void **state)
{
    (void)state;
    chunk_policy policy = policy_make(NULL, NULL);
    step_load load = {.rows = 128, .prompt_rows = 128, .work = 128};
    chunk_policy_learn(&policy, &load, (step_timing){.compute_ms = 1e4});
    assert_true(rows_alone(&policy, (chunk_state){.chunks = 1}, LONG_PROMPT) < 16);
    chunk_policy_learn(&policy, &load, (step_timing){.compute_ms = 1e4, .reads_experts = true});
    assert_int_equal(rows_alone(&policy, (chunk_state){.chunks = 1}, LONG_PROMPT), 512);
    assert_int_equal(rows_alone(&policy, (chunk_state){.chunks = 1}, 300), 300);
    step_load watched = {.streams_running = true};
    assert_int_equal(chunk_policy_rows(&policy, &(chunk_state){0}, &watched, 0, LONG_PROMPT), 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fixed_and_scheduled_sizes),
        cmocka_unit_test(bad_options_name_their_flag),
        cmocka_unit_test(the_ceiling_keeps_a_chunk_within_the_target),
        cmocka_unit_test(the_ramp_follows_waits_and_writes),
        cmocka_unit_test(the_rate_comes_from_the_largest_then_slowest_sample),
        cmocka_unit_test(a_chunk_that_is_cut_short_fills_whole_tiles),
        cmocka_unit_test(a_short_tail_joins_the_last_chunk_unless_a_stream_waits),
        cmocka_unit_test(a_stream_pauses_for_about_the_target),
        cmocka_unit_test(chunks_stay_large_while_experts_come_from_disk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* A request's tokens and logprobs are the same bits whatever else is going on. Each is compared
 * with a run alone and uncached, and counters show that the disturbance really happened. */
#include <stdlib.h>

#include "base/numeric.h"
#include "base/os/cores.h"
#include "support/replies.h"
#include "support/testing.h"

static reply alone(baton_params params)
{
    baton_engine *engine = engine_start(tiny_options());
    reply out = request_run(engine, params);
    assert_int_equal(out.usage.cached_tokens, 0);
    baton_close(engine);
    return out;
}

/* Returns the tokens that were cached. */
static uint32_t expect_exact(baton_request *request, baton_params params)
{
    reply got = request_finish(request);
    reply expected = alone(params);
    assert_true(replies_equal(&got, &expected));
    assert_int_equal(got.usage.generated_tokens, params.choices * params.max_tokens);
    return got.usage.cached_tokens;
}

static uint32_t run_exact(baton_engine *engine, baton_params params)
{
    return expect_exact(request_start(engine, params), params);
}

static void the_comparison_sees_one_early_token_and_the_seed(void **state)
{
    (void)state;
    baton_engine *engine = engine_start(tiny_options());
    baton_params params = params_of(engine, 1, 0, 100, 8);
    reply original = request_run(engine, params);
    params.has_seed = false;
    reply unseeded[] = {request_run(engine, params), request_run(engine, params)};
    params.has_seed = true;
    ((baton_token *)params.prompt)[3] ^= 1;
    reply changed = request_run(engine, params);
    assert_false(replies_equal(&original, &changed));
    assert_false(replies_equal(&unseeded[0], &unseeded[1]));
    baton_close(engine);
}

static void each_kv_type_changes_the_bits_and_the_size(void **state)
{
    (void)state;
    /* By type: the bytes of one position in two layers of two heads of 16, which is half a block.
     */
    const uint64_t bytes[] = {
        [BATON_KV_F16] = 4 * 32, [BATON_KV_Q8_0] = 4 * 18, [BATON_KV_Q4_0] = 4 * 18};
    static reply replies[9];
    for (uint32_t i = 0; i < COUNT_OF(replies); i++) {
        baton_options options = tiny_options();
        options.key_type = i / 3;
        options.value_type = i % 3;
        options.kv_tokens = 64;
        baton_engine *engine = engine_start(options);
        assert_int_equal(baton_get_info(engine)->kv_bytes, 64 * (bytes[i / 3] + bytes[i % 3]));
        replies[i] = request_run(engine, params_of(engine, 0, 0, 40, 4));
        for (uint32_t earlier = 0; earlier < i; earlier++)
            assert_false(replies_equal(&replies[i], &replies[earlier]));
        baton_close(engine);
    }
}

static void in_company_at_any_chunk_size_and_thread_count(void **state)
{
    (void)state;
    const uint32_t chunks[] = {1, 7, 64};
    for (uint32_t i = 0; i < COUNT_OF(chunks); i++) {
        baton_options options = tiny_options();
        options.prefill_policy = "fixed";
        options.prefill_chunk = chunks[i];
        options.threads = 1 + i;
        options.slots = 6;
        options.batch_wait_ms = 60000; /* Ends when the slots are full. */
        options.kv_reuse = BATON_REUSE_OFF;
        baton_engine *engine = engine_start(options);
        baton_request *requests[6];
        for (uint32_t topic = 0; topic < 6; topic++)
            requests[topic] =
                request_start(engine, params_of(engine, topic, 20, 30 + 9 * topic, 40));
        for (uint32_t topic = 0; topic < 6; topic++)
            assert_int_equal(
                expect_exact(requests[topic], params_of(engine, topic, 20, 30 + 9 * topic, 40)), 0);
        baton_engine_status status = status_of(engine);
        assert_int_equal(status.computed_tokens, status.prompt_tokens + 6 * 39);
        assert_in_range(status.steps, MAX(status.prompt_tokens / chunks[i], 46) - 6,
                        status.prompt_tokens / chunks[i] + 6 + 40);
        baton_close(engine);
    }
}

static void two_engines_work_at_once(void **state)
{
    (void)state;
    baton_engine *engines[2];
    baton_request *requests[2];
    for (uint32_t i = 0; i < 2; i++) {
        baton_options options = tiny_options();
        options.threads = i ? cores_usable() + 2 : 2; /* Too many to run side by side. */
        engines[i] = engine_start(options);
    }
    for (uint32_t i = 0; i < 2; i++)
        requests[i] = request_start(engines[i], params_of(engines[i], i, 0, 600, 200));
    for (uint32_t i = 0; i < 2; i++) {
        expect_exact(requests[i], params_of(engines[i], i, 0, 600, 200));
        baton_engine_status status = status_of(engines[i]);
        assert_true(status.barriers > status.steps);
        assert_true(status.serial_ms > 0 && status.serial_ms < status.busy_ms);
        baton_close(engines[i]);
    }
}

static void more_than_64_streams_decode_in_one_step(void **state)
{
    (void)state;
    enum {
        STREAMS = 200,
        TOKENS = 6
    };
    baton_options options = tiny_options();
    options.threads = 3;
    options.slots = STREAMS;
    options.batch_wait_ms = 60000;
    options.prefill_policy = "fixed";
    options.prefill_chunk = 2 * STREAMS;
    options.kv_reuse = BATON_REUSE_OFF;
    baton_engine *engine = engine_start(options);
    baton_request *requests[STREAMS];
    for (uint32_t topic = 0; topic < STREAMS; topic++)
        requests[topic] = request_start(engine, params_of(engine, topic, 0, 2, TOKENS));
    baton_engine *single = engine_start(tiny_options());
    for (uint32_t topic = 0; topic < STREAMS; topic++) {
        reply got = request_finish(requests[topic]);
        reply expected = request_run(single, params_of(single, topic, 0, 2, TOKENS));
        assert_true(replies_equal(&got, &expected));
    }
    assert_int_equal(status_of(engine).steps, TOKENS);
    assert_int_equal(status_of(engine).step_sequences, STREAMS * TOKENS);
    baton_close(single);
    baton_close(engine);
}

static void cold_warm_and_half_cached(void **state)
{
    (void)state;
    baton_engine *engine = engine_start(tiny_options());
    assert_int_equal(run_exact(engine, params_of(engine, 1, 75, 150, 20)), 0);
    assert_int_equal(run_exact(engine, params_of(engine, 1, 75, 150, 20)), 149);
    assert_int_equal(run_exact(engine, params_of(engine, 2, 75, 150, 20)), 75);
    assert_int_equal(run_exact(engine, params_of(engine, 1, 75, 128, 20)), 127);
    assert_int_equal(status_of(engine).computed_tokens, 150 + 1 + 75 + 1 + 4 * 19);
    baton_close(engine);
}

static void a_prefix_in_progress_is_computed_once(void **state)
{
    (void)state;
    baton_options options = tiny_options();
    options.slots = 8;
    options.batch_wait_ms = 60000;
    baton_engine *engine = engine_start(options);
    baton_request *requests[8];
    uint32_t cached = 0;
    for (uint32_t topic = 0; topic < 8; topic++)
        requests[topic] = request_start(engine, params_of(engine, topic, 320, 336, 4));
    for (uint32_t topic = 0; topic < 8; topic++)
        cached += expect_exact(requests[topic], params_of(engine, topic, 320, 336, 4));
    assert_int_equal(cached, 7 * 320);
    assert_int_equal(status_of(engine).computed_tokens, 320 + 8 * (16 + 3));
    baton_close(engine);
}

static void replies_that_outgrow_the_pool_are_paused_and_resumed(void **state)
{
    (void)state;
    baton_options options = tiny_options();
    options.kv_tokens = 1100;
    options.slots = 2;
    options.batch_wait_ms = 60000;
    baton_engine *engine = engine_start(options);
    baton_request *requests[] = {request_start(engine, params_of(engine, 0, 0, 20, 700)),
                                 request_start(engine, params_of(engine, 1, 0, 20, 700))};
    /* They are read in turn, so that neither falls far behind and the pool must run dry. */
    baton_logprob tokens[2][700];
    uint32_t counts[2] = {0};
    for (int i = 0; counts[0] + counts[1] < 1400; i = !i) {
        const baton_event *event = baton_next_event(requests[i], 1);
        require(!event || event->kind != BATON_EVENT_FAILED);
        if (event && event->kind == BATON_EVENT_TOKEN)
            tokens[i][counts[i]++] = (baton_logprob){event->token, event->logprob};
    }
    assert_true(status_of(engine).pauses > 0);
    assert_true(status_of(engine).computed_tokens > 2 * 719);
    for (uint32_t i = 0; i < 2; i++) {
        reply expected = alone(params_of(engine, i, 0, 20, 700));
        for (uint32_t at = 0; at < 700; at++)
            assert_memory_equal(&tokens[i][at], &expected.choices[0].tokens[at].own,
                                sizeof(baton_logprob));
        baton_release(requests[i]);
    }
    baton_close(engine);
}

static void a_slow_reader_pauses_only_itself(void **state)
{
    (void)state;
    baton_options options = tiny_options();
    options.slots = 1;
    options.kv_reuse = BATON_REUSE_OFF;
    baton_engine *engine = engine_start(options);
    baton_request *unread = request_start(engine, params_of(engine, 0, 0, 20, 400));
    run_exact(engine, params_of(engine, 1, 0, 20, 10));
    assert_int_equal(status_of(engine).pauses, 1);
    assert_int_equal(status_of(engine).generated_tokens, 255 + 10);
    assert_int_equal(status_of(engine).kv_tokens_reserved, 0);
    expect_exact(unread, params_of(engine, 0, 0, 20, 400));
    baton_close(engine);
}

static baton_params with_llamas_samplers(baton_params params)
{
    params.sampling.dry_multiplier = 0.8f;
    params.sampling.dry_base = 1.75f;
    params.sampling.dry_allowed_length = 1;
    params.sampling.dry_penalty_last_n = -1;
    params.sampling.top_n_sigma = 3;
    params.sampling.typical_p = 0.9f;
    params.sampling.xtc_probability = 0.5f;
    params.sampling.xtc_threshold = 0.02f;
    params.sampling.dynatemp_range = 0.5f;
    params.sampling.dynatemp_exponent = 1;
    params.sampled_logprobs = true;
    return params;
}

static void llamas_samplers_keep_no_state_that_a_pause_or_a_cache_could_lose(void **state)
{
    (void)state;
    baton_options options = tiny_options();
    options.slots = 2;
    baton_engine *engine = engine_start(options);
    baton_request *unread =
        request_start(engine, with_llamas_samplers(params_of(engine, 0, 64, 70, 300)));
    await(!status_of(engine).has_work);
    baton_params other = with_llamas_samplers(params_of(engine, 1, 64, 70, 20));
    other.choices = 2;
    assert_true(run_exact(engine, other) > 0);
    assert_int_equal(status_of(engine).pauses, 1);
    expect_exact(unread, with_llamas_samplers(params_of(engine, 0, 64, 70, 300)));
    baton_close(engine);
}

static void a_reply_goes_on_after_any_number_of_sleeps(void **state)
{
    (void)state;
    baton_engine *engine = engine_start(tiny_options());
    baton_request *unread = request_start(engine, params_of(engine, 0, 0, 20, 400));
    for (int i = 0; i < 5; i++) {
        baton_sleep(engine);
        assert_int_equal(baton_wake(engine, NULL), BATON_OK);
    }
    await(!status_of(engine).has_work);
    assert_int_equal(status_of(engine).held, 1);
    baton_sleep(engine);
    assert_int_equal(status_of(engine).kv_tokens_used, 0);
    baton_request *late = request_start(engine, params_of(engine, 1, 0, 20, 10));
    assert_true(status_of(engine).has_work);
    assert_int_equal(baton_wake(engine, NULL), BATON_OK);
    expect_exact(late, params_of(engine, 1, 0, 20, 10));
    expect_exact(unread, params_of(engine, 0, 0, 20, 400));
    baton_sleep(engine);
    baton_close(engine);
}

static void choices_share_a_prompt_and_differ(void **state)
{
    (void)state;
    baton_options options = tiny_options();
    options.slots = 2;
    baton_engine *engine = engine_start(options);
    baton_params params = params_of(engine, 0, 0, 90, 10);
    params.choices = 4;
    run_exact(engine, params);
    assert_int_equal(status_of(engine).computed_tokens, 89 + 4 * 10);
    reply four = request_run(engine, params);
    reply one = alone(params_of(engine, 0, 0, 90, 10));
    assert_memory_equal(&four.choices[0], &one.choices[0], sizeof(transcript));
    assert_memory_not_equal(&four.choices[0], &four.choices[1], sizeof(transcript));
    baton_close(engine);
}

static void prompt_scores_cover_every_row_even_when_cached(void **state)
{
    (void)state;
    baton_engine *engine = engine_start(tiny_options());
    baton_params params = params_of(engine, 0, 0, 300, 30);
    reply generated = request_run(engine, params);
    for (uint32_t i = 0; i < 30; i++)
        ((baton_token *)params.prompt)[300 + i] = generated.choices[0].tokens[i].own.token;
    params.prompt_count = 330;
    params.prompt_logprobs = true;
    params.max_tokens = 0;
    reply scored = request_run(engine, params);
    assert_int_equal(scored.prompt.count, 329);
    assert_int_equal(scored.choices[0].count, 0);
    assert_int_equal(scored.choices[0].finish, BATON_FINISH_LENGTH);
    assert_memory_equal(&scored.prompt.tokens[299], generated.choices[0].tokens,
                        30 * sizeof scored.prompt.tokens[0]);
    params.max_tokens = 5;
    params.choices = 3;
    assert_int_equal(run_exact(engine, params), 0);
    baton_close(engine);
}

static uint32_t cached_as(baton_engine *engine, const char *salt, const char *session)
{
    baton_params params = params_of(engine, 0, 0, 70, 2);
    params.cache_salt = salt;
    params.session_id = session;
    return run_exact(engine, params);
}

static void salts_and_reuse_modes_bound_sharing(void **state)
{
    (void)state;
    const struct {
        const char *salt, *session;
        bool hits[3]; /* By baton_kv_reuse. */
    } turns[] = {
        {NULL, NULL, {0, 0, 0}}, {"", NULL, {1, 0, 0}},  {NULL, "x", {1, 0, 0}},
        {NULL, "x", {1, 1, 0}},  {NULL, "y", {1, 0, 0}}, {"a", "x", {0, 0, 0}},
        {"a", "x", {1, 1, 0}},   {"b", NULL, {0, 0, 0}},
    };
    for (baton_kv_reuse mode = BATON_REUSE_PREFIX; mode <= BATON_REUSE_OFF; mode++) {
        baton_options options = tiny_options();
        options.kv_reuse = mode;
        baton_engine *engine = engine_start(options);
        for (size_t i = 0; i < COUNT_OF(turns); i++)
            assert_int_equal(cached_as(engine, turns[i].salt, turns[i].session),
                             turns[i].hits[mode] ? 69 : 0);
        assert_int_equal(status_of(engine).kv_tokens_idle == 0, mode == BATON_REUSE_OFF);
        baton_close(engine);
    }
}

static void two_hundred_requests_finish_in_a_small_pool(void **state)
{
    (void)state;
    baton_options options = tiny_options();
    options.kv_tokens = 512;
    baton_engine *engine = engine_start(options);
    reply *expected = calloc(10, sizeof *expected);
    baton_request *requests[200];
    require(expected);
    for (uint32_t topic = 0; topic < 10; topic++)
        expected[topic] = alone(params_of(engine, topic, 10, 50 + topic, 12));
    for (uint32_t i = 0; i < 200; i++)
        requests[i] = request_start(engine, params_of(engine, i % 10, 10, 50 + i % 10, 12));
    for (uint32_t i = 0; i < 200; i++) {
        reply got = request_finish(requests[i]);
        assert_true(replies_equal(&got, &expected[i % 10]));
    }
    baton_engine_status status = status_of(engine);
    assert_int_equal(status.kv_tokens_used + status.kv_tokens_reserved + status.waiting, 0);
    free(expected);
    baton_close(engine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_comparison_sees_one_early_token_and_the_seed),
        cmocka_unit_test(each_kv_type_changes_the_bits_and_the_size),
        cmocka_unit_test(in_company_at_any_chunk_size_and_thread_count),
        cmocka_unit_test(two_engines_work_at_once),
        cmocka_unit_test(more_than_64_streams_decode_in_one_step),
        cmocka_unit_test(cold_warm_and_half_cached),
        cmocka_unit_test(a_prefix_in_progress_is_computed_once),
        cmocka_unit_test(replies_that_outgrow_the_pool_are_paused_and_resumed),
        cmocka_unit_test(a_slow_reader_pauses_only_itself),
        cmocka_unit_test(llamas_samplers_keep_no_state_that_a_pause_or_a_cache_could_lose),
        cmocka_unit_test(a_reply_goes_on_after_any_number_of_sleeps),
        cmocka_unit_test(choices_share_a_prompt_and_differ),
        cmocka_unit_test(prompt_scores_cover_every_row_even_when_cached),
        cmocka_unit_test(salts_and_reuse_modes_bound_sharing),
        cmocka_unit_test(two_hundred_requests_finish_in_a_small_pool),
    };
    return cmocka_run_group_tests_name("f16", tests, tiny_setup, tiny_teardown) +
           cmocka_run_group_tests_name("q8_0", tests, tiny_setup_q8_0, tiny_teardown);
}

/* baton_stop_choice ends one choice wherever it is, and changes no bit of the others. A request
 * that nobody reads pauses, which gives these tests a moment that does not depend on time. */
#include "engine/request/request.h"
#include "support/oracle.h"
#include "support/testing.h"

#define PROMPT 40
#define LENGTH 400

static baton_params two_choices(const baton_engine *engine)
{
    baton_params params = params_of(engine, 0, 0, PROMPT, LENGTH);
    params.choices = 2;
    return params;
}

static reply unstopped(void)
{
    baton_engine *engine = engine_start(tiny_options());
    reply whole = request_run(engine, two_choices(engine));
    baton_close(engine);
    return whole;
}

static baton_request *paused_start(baton_engine *engine, baton_params params)
{
    baton_request *request = request_start(engine, params);
    await(!status_of(engine).has_work);
    return request;
}

/* Returns the tokens of the first choice. */
static uint32_t expect_first_stopped(const reply *got, const reply *whole)
{
    const transcript *cut = &got->choices[0];
    assert_int_equal(got->ending, BATON_EVENT_COMPLETED);
    assert_int_equal(cut->finish, BATON_FINISH_CALLER);
    assert_in_range(cut->count, 1, UNREAD_LIMIT);
    assert_memory_equal(cut->tokens, whole->choices[0].tokens, cut->count * sizeof *cut->tokens);
    assert_memory_equal(&got->choices[1], &whole->choices[1], sizeof(transcript));
    assert_int_equal(got->usage.generated_tokens, cut->count + LENGTH);
    return cut->count;
}

static void a_stopped_choice_computes_no_more_and_keeps_its_kv(void **state)
{
    (void)state;
    reply whole = unstopped();
    baton_engine *engine = engine_start(tiny_options());
    baton_request *request = paused_start(engine, two_choices(engine));
    baton_stop_choice(request, 0);
    baton_stop_choice(request, 0);
    baton_stop_choice(request, 2);
    assert_int_equal(status_of(engine).running, 1);
    reply got = request_finish(request);
    uint32_t count = expect_first_stopped(&got, &whole);
    assert_int_equal(status_of(engine).computed_tokens, PROMPT - 1 + count + LENGTH);
    assert_int_equal(status_of(engine).kv_tokens_used, 0);

    baton_params next = params_of(engine, 0, 0, PROMPT, 1);
    for (uint32_t i = 0; i < count; i++)
        ((baton_token *)next.prompt)[next.prompt_count++] = got.choices[0].tokens[i].own.token;
    reply resumed = request_run(engine, next);
    assert_int_equal(resumed.usage.cached_tokens, PROMPT + count - 1);
    assert_memory_equal(resumed.choices[0].tokens[0].top, whole.choices[0].tokens[count].top,
                        REPLY_TOP * sizeof(baton_logprob));
    baton_close(engine);
}

static void a_choice_that_has_lost_its_slot_is_not_computed_again(void **state)
{
    (void)state;
    baton_options options = tiny_options();
    options.slots = 1;
    baton_engine *engine = engine_start(options);
    baton_request *request = paused_start(engine, params_of(engine, 0, 0, PROMPT, LENGTH));
    request_run(engine, params_of(engine, 1, 0, PROMPT, 1));
    baton_engine_status before = status_of(engine);
    assert_int_equal(before.pauses, 1);
    baton_stop_choice(request, 0);
    reply got = request_finish(request);
    assert_int_equal(got.ending, BATON_EVENT_COMPLETED);
    assert_int_equal(got.choices[0].finish, BATON_FINISH_CALLER);
    assert_int_equal(status_of(engine).computed_tokens, before.computed_tokens);
    assert_int_equal(status_of(engine).waiting, 0);
    baton_close(engine);
}

static void a_choice_that_has_not_begun_still_scores_its_prompt_and_generates_nothing(void **state)
{
    (void)state;
    static const baton_token first[] = {'a', 'b', 'c'}, second[] = {'d', 'e'};
    baton_engine *engine = engine_start(tiny_options());
    baton_params params = params_of(engine, 0, 0, PROMPT, 5);
    params.choices = 2;
    params.prompt_logprobs = true;
    for (uint32_t prompts = 1; prompts <= 2; prompts++) {
        reply whole = request_run(engine, params);
        for (uint32_t stopped = 0; stopped < 2 * prompts; stopped++) {
            baton_sleep(engine);
            baton_request *request = request_start(engine, params);
            baton_stop_choice(request, stopped);
            assert_int_equal(baton_wake(engine, NULL), BATON_OK);
            reply got = request_finish(request);
            reply expected = whole;
            expected.choices[stopped] = (transcript){.finish = BATON_FINISH_CALLER};
            assert_true(replies_equal(&got, &expected));
            assert_int_equal(got.usage.generated_tokens, 5 * (2 * prompts - 1));
        }
        static const baton_run batch[] = {{first, 3}, {second, 2}};
        params.batch = batch;
        params.batch_count = 2;
        params.prompt_logprobs = false;
    }
    baton_close(engine);
}

static void a_plug_in_hears_of_the_end_of_a_choice_that_it_is_guessing_for(void **state)
{
    (void)state;
    static reply whole;
    whole = unstopped();
    baton_options options = oracle_options(tiny_options());
    options.spec_deadline_ms = PATIENCE_MS;
    baton_engine *engine = engine_start(options);
    oracle.conduct = ORACLE_OFTEN_WRONG;
    oracle.replies[0] = &whole;
    oracle.holds_queries = true;
    baton_request *request = request_start(engine, two_choices(engine));
    await(oracle.queries > 0);
    baton_stop_choice(request, 0);
    oracle.holds_queries = false;
    reply got = request_finish(request);
    assert_int_equal(expect_first_stopped(&got, &whole), 1);
    assert_true(got.usage.accepted_tokens > 0);
    oracle_expect_settled(engine);
    baton_close(engine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stopped_choice_computes_no_more_and_keeps_its_kv),
        cmocka_unit_test(a_choice_that_has_lost_its_slot_is_not_computed_again),
        cmocka_unit_test(a_choice_that_has_not_begun_still_scores_its_prompt_and_generates_nothing),
        cmocka_unit_test(a_plug_in_hears_of_the_end_of_a_choice_that_it_is_guessing_for),
    };
    return cmocka_run_group_tests(tests, tiny_setup, tiny_teardown);
}

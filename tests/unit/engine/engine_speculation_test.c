/* Speculation changes no bit of a reply. Each source is compared with a run alone without it, and
 * counters show that guesses were both accepted and rejected. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/numeric.h"
#include "support/oracle.h"
#include "support/testing.h"

#define COMPANY 5
#define LENGTH 70

typedef enum {
    SOURCE_NGRAM,
    SOURCE_PREDICTION,
    SOURCE_DRAFT,
    SOURCE_PLUGIN,
    SOURCE_COUNT,
} source_kind;

static char draft_path[] = "/tmp/baton-draft-XXXXXX";

/* The draft is the model with part of its last matrix zeroed. */
static int setup(void **state)
{
    static const char zeros[2048];
    tiny_model_write(draft_path);
    FILE *file = fopen(draft_path, "r+b");
    require(file && fseek(file, -(long)sizeof zeros, SEEK_END) == 0);
    require(fwrite(zeros, sizeof zeros, 1, file) == 1 && fclose(file) == 0);
    return tiny_setup(state);
}

static int teardown(void **state)
{
    return unlink(draft_path) | tiny_teardown(state);
}

static baton_options options_for(source_kind source)
{
    baton_options options = tiny_options();
    options.spec = source == SOURCE_DRAFT ? "draft" : "ngram";
    options.draft_model_path = source == SOURCE_DRAFT ? draft_path : NULL;
    options.spec_fixed = true;
    options.spec_deadline_ms = PATIENCE_MS;
    options.spec_max = 6;
    options.kv_reuse = BATON_REUSE_OFF;
    return source == SOURCE_PLUGIN ? oracle_options(options) : options;
}

static reply plain(baton_params params)
{
    baton_engine *engine = engine_start(tiny_options());
    reply out = request_run(engine, params);
    assert_int_equal(status_of(engine).spec_decisions, 0);
    baton_close(engine);
    return out;
}

/* Every seventh token is wrong if `spoilt`. Valid until the next call. */
static baton_params predicting(baton_params params, const reply *expected, bool spoilt)
{
    static baton_token tokens[REPLY_MAX_TOKENS];
    const transcript *known = &expected->choices[0];
    for (uint32_t i = 0; i < known->count; i++)
        tokens[i] = (known->tokens[i].own.token + (spoilt && i % 7 == 6)) % TINY_VOCABULARY;
    params.prediction = tokens;
    params.prediction_count = known->count;
    return params;
}

/* For the lookup, a reply is drawn from so few tokens that it repeats itself here and there. */
static baton_params varied(const baton_engine *engine, source_kind source, uint32_t topic,
                           float temperature)
{
    static const baton_bias few[] = {{'a', 30}, {'b', 30}, {'c', 30}, {'d', 30}};
    baton_params params = params_of(engine, topic, 10, 25 + 9 * topic, LENGTH);
    params.sampling.temperature = temperature;
    if (topic % 2) {
        params.sampling.repeat_penalty = 1.05F;
        params.sampling.repeat_last_n = 16;
        params.sampling.presence_penalty = 0.3F;
        params.sampling.frequency_penalty = 0.2F;
        params.sampling.top_k = 40;
        params.sampling.top_p = 0.95F;
    }
    params.choices = topic == 2 ? 2 : 1;
    params.biases = few;
    params.bias_count = source == SOURCE_NGRAM ? COUNT_OF(few) : 0;
    return params;
}

static void company_run(source_kind source, float temperature, uint32_t count, bool fixed)
{
    static reply expected[COMPANY];
    baton_options options = options_for(source);
    options.spec_fixed = fixed;
    options.slots = count + (count > 2);
    options.batch_wait_ms = 60000; /* Ends when the slots are full. */
    baton_engine *engine = engine_start(options);
    oracle.conduct = ORACLE_OFTEN_WRONG;
    for (uint32_t topic = 0; topic < count; topic++) {
        expected[topic] = plain(varied(engine, source, topic, temperature));
        oracle.replies[topic] = &expected[topic];
    }
    baton_request *requests[COMPANY];
    for (uint32_t topic = 0; topic < count; topic++) {
        baton_params params = varied(engine, source, topic, temperature);
        requests[topic] = request_start(engine, source == SOURCE_PREDICTION
                                                    ? predicting(params, &expected[topic], true)
                                                    : params);
    }
    uint64_t accepted = 0;
    uint64_t rejected = 0;
    for (uint32_t topic = 0; topic < count; topic++) {
        reply got = request_finish(requests[topic]);
        assert_true(replies_equal(&got, &expected[topic]));
        assert_int_equal(got.usage.generated_tokens, expected[topic].usage.generated_tokens);
        assert_true(!fixed || got.usage.accepted_tokens > 0);
        accepted += got.usage.accepted_tokens;
        rejected += got.usage.rejected_tokens;
    }
    baton_engine_status status = status_of(engine);
    assert_true(!fixed || rejected > 0);
    assert_true(!fixed || count == 1 || status.steps < LENGTH + COMPANY);
    assert_int_equal(status.spec_accepted_tokens, accepted);
    assert_int_equal(status.spec_proposed_tokens, accepted + rejected);
    assert_int_equal(status.kv_tokens_used + status.spec_failures, 0);
    if (source == SOURCE_PLUGIN)
        oracle_expect_settled(engine);
    baton_close(engine);
}

static void every_source_is_exact_alone_and_in_company(void **state)
{
    (void)state;
    for (source_kind source = 0; source < SOURCE_COUNT; source++) {
        for (int temperature = 0; temperature <= 1; temperature++) {
            company_run(source, (float)temperature, 1, true);
            company_run(source, (float)temperature, COMPANY, true);
        }
        company_run(source, 1, COMPANY, false);
    }
}

static void every_window_is_exact_and_its_rows_are_counted(void **state)
{
    (void)state;
    static reply expected;
    const uint32_t windows[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 31, BATON_MAX_PROPOSAL};
    for (size_t i = 0; i < COUNT_OF(windows); i++) {
        baton_options options = options_for(SOURCE_PLUGIN);
        options.spec_max = windows[i];
        baton_engine *engine = engine_start(options);
        expected = plain(params_of(engine, 0, 0, 30, LENGTH));
        oracle.replies[0] = &expected;
        reply got = request_run(engine, params_of(engine, 0, 0, 30, LENGTH));
        assert_true(replies_equal(&got, &expected));
        uint64_t steps = 1 + divide_up(LENGTH - 1, windows[i] + 1);
        assert_int_equal(status_of(engine).steps, steps);
        assert_int_equal(got.usage.accepted_tokens, LENGTH - steps);
        assert_int_equal(status_of(engine).computed_tokens, 30 + LENGTH - 1);
        oracle_expect_settled(engine);
        baton_close(engine);
    }
}

/* ---- Guesses that cross the end of a reply ---- */

typedef enum {
    ENDING_LENGTH,
    ENDING_STOP_TOKENS,
    ENDING_STOP_TEXT,
    ENDING_END_TOKEN,
    ENDING_COUNT,
} ending_kind;

/* Letters, and for one ending also the end token, which is otherwise banned. */
static baton_params lettered(const baton_engine *engine, uint32_t topic, ending_kind ending)
{
    static baton_bias letters[9];
    for (baton_token i = 0; i < 9; i++)
        letters[i] = (baton_bias){i < 8 ? 'a' + i : TINY_EOS, 30};
    baton_params params = params_of(engine, topic, 0, 20, 40);
    params.sampling.temperature = 3;
    params.biases = letters;
    params.bias_count = COUNT_OF(letters);
    params.ignore_eos = ending != ENDING_END_TOKEN;
    return params;
}

/* The source is told how the reply would have gone on. Says whether guesses lay beyond the end. */
static bool ending_run(source_kind source, uint32_t topic, ending_kind ending)
{
    static reply endless;
    static reply expected;
    baton_options options = options_for(source);
    options.spec_max = 16;
    if (source == SOURCE_DRAFT)
        options.draft_model_path = options.model_path;
    baton_engine *engine = engine_start(options);
    baton_params params = lettered(engine, topic, ending);
    endless = plain(params);
    const transcript *known = &endless.choices[0];
    baton_token stop_tokens[] = {known->tokens[5 + topic].own.token,
                                 known->tokens[6 + topic].own.token};
    baton_stop stop = {ending == ENDING_STOP_TEXT ? known->text + 5 + topic : NULL, stop_tokens, 2};
    params.stops = &stop;
    params.stop_count = ending == ENDING_STOP_TOKENS || ending == ENDING_STOP_TEXT;
    params.max_tokens = ending == ENDING_LENGTH ? topic : params.max_tokens;
    expected = plain(params);
    oracle.replies[0] = &endless;
    if (source == SOURCE_PREDICTION) {
        if (ending == ENDING_END_TOKEN)
            endless.choices[0].tokens[endless.choices[0].count++].own.token = TINY_EOS;
        endless.choices[0].count += 8;
        params = predicting(params, &endless, false);
    }
    reply got = request_run(engine, params);
    assert_true(replies_equal(&got, &expected));
    assert_int_equal(got.usage.generated_tokens, expected.usage.generated_tokens);
    assert_true(ending != ENDING_LENGTH || got.usage.generated_tokens == topic);
    if (source == SOURCE_PLUGIN)
        oracle_expect_settled(engine);
    baton_close(engine);
    /* Nothing is asked for beyond max_tokens, and a draft stops at its own end token. */
    bool cut = ending == ENDING_LENGTH || (ending == ENDING_END_TOKEN && source == SOURCE_DRAFT);
    return got.usage.accepted_tokens > 0 && (cut || got.usage.rejected_tokens > 0);
}

static void guesses_may_cross_a_stop_the_end_token_or_the_limit(void **state)
{
    (void)state;
    for (source_kind source = SOURCE_PREDICTION; source < SOURCE_COUNT; source++) {
        for (ending_kind ending = 0; ending < ENDING_COUNT; ending++) {
            uint32_t crossed = 0;
            for (uint32_t topic = 0; topic < 6; topic++)
                crossed += ending_run(source, topic, ending);
            assert_true(crossed >= 2);
        }
    }
}

/* ---- Grammars ---- */

static baton_params formed(const baton_engine *engine, uint32_t topic)
{
    static const char rules[] =
        "root ::= (\"name=\" [a-z]{3} \"; count=\" [0-9]{2} \"\\n\"){3} \"end.\"";
    baton_params params = params_of(engine, topic, 0, 20, 200);
    params.sampling.temperature = (float)(topic % 2);
    params.ignore_eos = false;
    params.choices = 2;
    params.grammar = (baton_grammar){BATON_GRAMMAR_GBNF, rules, sizeof rules - 1};
    return params;
}

static void every_source_is_exact_under_a_grammar(void **state)
{
    (void)state;
    static reply expected[2];
    for (source_kind source = 0; source < SOURCE_COUNT; source++) {
        baton_engine *engine = engine_start(options_for(source));
        oracle.conduct = ORACLE_OFTEN_WRONG;
        baton_request *requests[2];
        for (uint32_t topic = 0; topic < 2; topic++) {
            expected[topic] = plain(formed(engine, topic));
            oracle.replies[topic] = &expected[topic];
        }
        for (uint32_t topic = 0; topic < 2; topic++) {
            baton_params params = formed(engine, topic);
            requests[topic] = request_start(engine, source == SOURCE_PREDICTION
                                                        ? predicting(params, &expected[topic], true)
                                                        : params);
        }
        for (uint32_t topic = 0; topic < 2; topic++) {
            reply got = request_finish(requests[topic]);
            assert_true(replies_equal(&got, &expected[topic]));
            assert_int_equal(got.choices[1].count, 3 * 19 + 4);
            /* The draft knows nothing of the grammar, so the filter takes nearly all its guesses.
             */
            assert_true(source == SOURCE_DRAFT || got.usage.accepted_tokens > 60);
            assert_true(source != SOURCE_DRAFT || got.usage.rejected_tokens < 20);
        }
        if (source == SOURCE_PLUGIN)
            oracle_expect_settled(engine);
        baton_close(engine);
    }
}

static void text_that_a_grammar_requires_is_guessed_though_never_seen(void **state)
{
    (void)state;
    static const char pattern[] = "abcdefgh[0-9]ijklmnopq";
    baton_options options = options_for(SOURCE_NGRAM);
    options.spec_max = 16;
    baton_engine *engine = engine_start(options);
    baton_params params = params_of(engine, 0, 0, 1, 100);
    params.ignore_eos = false;
    params.grammar = (baton_grammar){BATON_GRAMMAR_REGEX, pattern, sizeof pattern - 1};
    reply got = request_run(engine, params);
    reply expected = plain(params);
    assert_true(replies_equal(&got, &expected));
    assert_int_equal(got.usage.accepted_tokens, 7 + 9);
    assert_int_equal(status_of(engine).steps, 3);
    baton_close(engine);
}

/* ---- The cache, and a pool that runs dry ---- */

static void rejected_guesses_leave_nothing_in_the_cache(void **state)
{
    (void)state;
    baton_options options = options_for(SOURCE_PREDICTION);
    options.kv_reuse = BATON_REUSE_PREFIX;
    baton_engine *engine = engine_start(options);
    baton_params params = params_of(engine, 0, 0, 20, LENGTH);
    reply first = plain(params);
    baton_params guessed = predicting(params, &first, true);
    assert_true(request_run(engine, guessed).usage.rejected_tokens > 0);
    /* The next prompt follows the reply, and then a wrong guess that the model has computed. */
    for (uint32_t i = 0; i < 49; i++)
        ((baton_token *)params.prompt)[20 + i] =
            i < 48 ? first.choices[0].tokens[i].own.token : guessed.prediction[i];
    params.prompt_count = 20 + 50;
    reply got = request_run(engine, params);
    reply expected = plain(params);
    assert_true(replies_equal(&got, &expected));
    assert_int_equal(got.usage.cached_tokens, 20 + 48);
    baton_close(engine);
}

static void replies_are_exact_when_the_pool_runs_dry_or_a_reader_is_slow(void **state)
{
    (void)state;
    static reply expected[2];
    for (source_kind source = SOURCE_DRAFT; source <= SOURCE_PLUGIN; source++) {
        baton_options options = options_for(source);
        options.kv_tokens = 1100;
        options.slots = 2;
        options.batch_wait_ms = 60000;
        baton_engine *engine = engine_start(options);
        oracle.conduct = ORACLE_OFTEN_WRONG;
        baton_request *requests[2];
        for (uint32_t i = 0; i < 2; i++) {
            expected[i] = plain(params_of(engine, i, 0, 20, 900));
            oracle.replies[i] = &expected[i];
        }
        for (uint32_t i = 0; i < 2; i++)
            requests[i] = request_start(engine, params_of(engine, i, 0, 20, 900));
        await(status_of(engine).generated_tokens >= 2 * 255);
        for (uint32_t i = 0; i < 2; i++) {
            reply got = request_finish(requests[i]);
            assert_true(replies_equal(&got, &expected[i]));
            assert_true(got.usage.accepted_tokens > 100);
        }
        assert_true(status_of(engine).pauses > 0);
        if (source == SOURCE_PLUGIN)
            oracle_expect_settled(engine);
        baton_close(engine);
    }
}

/* ---- What each source knows ---- */

static void a_draft_draws_with_the_targets_random_numbers(void **state)
{
    (void)state;
    baton_options options = options_for(SOURCE_DRAFT);
    options.draft_model_path = options.model_path;
    options.kv_reuse = BATON_REUSE_PREFIX;
    baton_engine *engine = engine_start(options);
    /* A later request starts from an earlier one's lane, where a stale page would show. */
    const uint32_t lengths[] = {150, 150, 200, 120, 40};
    for (uint32_t topic = 0; topic < COUNT_OF(lengths); topic++) {
        baton_params params = varied(engine, SOURCE_DRAFT, topic, 1);
        params.prompt = params_of(engine, topic, 110, lengths[topic], 1).prompt;
        params.prompt_count = lengths[topic];
        params.has_seed = false;
        baton_usage usage = request_run(engine, params).usage;
        assert_int_equal(usage.accepted_tokens,
                         params.choices * (LENGTH - 1 - divide_up(LENGTH - 1, 7)));
        assert_int_equal(usage.rejected_tokens, 0);
    }
    baton_close(engine);
}

static uint32_t guessed_as(baton_engine *engine, const char *salt, const char *session)
{
    baton_params params = params_of(engine, 0, 0, 20, LENGTH);
    params.cache_salt = salt;
    params.session_id = session;
    return request_run(engine, params).usage.accepted_tokens;
}

static void the_lookup_knows_its_own_sessions_turns_and_no_others(void **state)
{
    (void)state;
    baton_engine *engine = engine_start(options_for(SOURCE_NGRAM));
    uint32_t unaided = guessed_as(engine, NULL, NULL);
    assert_true(unaided < 10);
    assert_int_equal(guessed_as(engine, NULL, NULL), unaided);
    assert_int_equal(guessed_as(engine, NULL, "x"), unaided);
    assert_int_equal(guessed_as(engine, NULL, "y"), unaided);
    assert_int_equal(guessed_as(engine, "a", "x"), unaided);
    assert_true(guessed_as(engine, NULL, "x") > 50);
    baton_close(engine);
}

static void sources_are_asked_in_the_order_given(void **state)
{
    (void)state;
    const char *const orders[] = {"plugin,ngram", " Ngram , plugin"};
    for (size_t i = 0; i < COUNT_OF(orders); i++) {
        baton_options options = options_for(SOURCE_PLUGIN);
        options.spec = orders[i];
        baton_engine *engine = engine_start(options);
        baton_params params = params_of(engine, 0, 0, 20, 22);
        reply expected = plain(params);
        oracle.replies[0] = &expected;
        reply got = request_run(engine, predicting(params, &expected, false));
        assert_true(replies_equal(&got, &expected));
        assert_int_equal(got.usage.accepted_tokens, 18);
        assert_int_equal(oracle.queries, i == 0 ? 3 : 0);
        baton_close(engine);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_source_is_exact_alone_and_in_company),
        cmocka_unit_test(every_window_is_exact_and_its_rows_are_counted),
        cmocka_unit_test(guesses_may_cross_a_stop_the_end_token_or_the_limit),
        cmocka_unit_test(every_source_is_exact_under_a_grammar),
        cmocka_unit_test(text_that_a_grammar_requires_is_guessed_though_never_seen),
        cmocka_unit_test(rejected_guesses_leave_nothing_in_the_cache),
        cmocka_unit_test(replies_are_exact_when_the_pool_runs_dry_or_a_reader_is_slow),
        cmocka_unit_test(a_draft_draws_with_the_targets_random_numbers),
        cmocka_unit_test(the_lookup_knows_its_own_sessions_turns_and_no_others),
        cmocka_unit_test(sources_are_asked_in_the_order_given),
    };
    return cmocka_run_group_tests(tests, setup, teardown);
}

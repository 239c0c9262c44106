#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/elementary.h"
#include "base/numeric.h"
#include "base/sampling_settings.h"
#include "sample/logprobs.h"
#include "sample/sampler.h"
#include "support/testing.h"

enum {
    MOST_TOKENS = 3000,
    HISTORY_LENGTH = 40,
};

static const baton_sampling plain = {.temperature = 1, .top_p = 1, .repeat_penalty = 1};
static const baton_token end_tokens[] = {1, 2, MOST_TOKENS + 5};
static sampler_scratch *scratch;
static baton_error error;

static sampler *create(const baton_params *params, uint32_t size)
{
    sampler_vocabulary vocabulary = {size, end_tokens, .end_count = COUNT_OF(end_tokens)};
    return sampler_create(params, params->seed, &vocabulary, &error);
}

/* -1 on failure. */
static baton_token pick(const baton_params *params, const float *logits, uint32_t size,
                        sampler_history history)
{
    sampler *rules = create(params, size);
    require(rules);
    baton_token token;
    bool ok = sampler_pick(rules, scratch, logits, &history, &token, &error);
    sampler_free(rules);
    return ok ? token : -1;
}

/* ---- A reference that sorts, in double precision ---- */

static float reference_score(const baton_params *params, float score, baton_token id,
                             const sampler_history *history)
{
    const baton_sampling *sampling = &params->sampling;
    for (size_t i = 0; i < params->bias_count; i++)
        score += params->biases[i].token == id ? params->biases[i].bias : 0;
    if (params->ignore_eos && (id == end_tokens[0] || id == end_tokens[1]))
        return -INFINITY;
    int recent = 0, generated = 0;
    for (size_t i = 0; i < history->count; i++) {
        bool in_window =
            sampling->repeat_last_n < 0 || history->count - i <= (size_t)sampling->repeat_last_n;
        recent += history->tokens[i] == id && in_window;
        generated += history->tokens[i] == id && i >= history->prompt_count;
    }
    if (recent)
        score = score < 0 ? score * sampling->repeat_penalty : score / sampling->repeat_penalty;
    if (generated)
        score -= sampling->presence_penalty + sampling->frequency_penalty * (float)generated;
    return score;
}

static int compare_best_first(const void *left, const void *right)
{
    const baton_logprob *a = left, *b = right;
    return a->logprob != b->logprob ? (a->logprob < b->logprob ? 1 : -1) : a->token - b->token;
}

static void reference_probabilities(const baton_params *params, const float *logits, uint32_t size,
                                    const sampler_history *history, double *probabilities)
{
    const baton_sampling *sampling = &params->sampling;
    static baton_logprob sorted[MOST_TOKENS];
    static double weights[MOST_TOKENS];
    for (baton_token id = 0; id < (baton_token)size; id++)
        sorted[id] = (baton_logprob){id, reference_score(params, logits[id], id, history)};
    qsort(sorted, size, sizeof *sorted, compare_best_first);
    uint32_t limit = sampling->top_k > 0 ? MIN(size, (uint32_t)sampling->top_k) : size;
    double total = 0, kept = 0;
    for (uint32_t i = 0; i < limit; i++) {
        double gap = (double)sorted[i].logprob - sorted[0].logprob;
        total += weights[i] = sampling->temperature > 0 ? exp(gap / sampling->temperature) : i == 0;
    }
    uint32_t count = 0;
    do
        kept += weights[count++];
    while (count < limit && kept < sampling->top_p * total && weights[count] >= sampling->min_p);
    memset(probabilities, 0, size * sizeof *probabilities);
    for (uint32_t i = 0; i < count; i++)
        probabilities[sorted[i].token] = weights[i] / kept;
}

/* The random number behind a position, to 1 part in MOST_TOKENS: a level row shows it. */
static double observe_fraction(uint64_t seed, sampler_history history)
{
    static const float level[MOST_TOKENS];
    baton_params params = {.sampling = plain, .seed = seed};
    return (double)pick(&params, level, MOST_TOKENS, history) / MOST_TOKENS;
}

#define ONE_OF(source, ...) \
    (((float[]){__VA_ARGS__})[random_below(source, COUNT_OF(((float[]){__VA_ARGS__})))])

static baton_sampling random_sampling(random_source *source)
{
    baton_sampling sampling = {0};
    sampling.temperature = ONE_OF(source, 0, 0.05f, 0.7f, 1, 1, 3, 50);
    sampling.top_k = (int32_t)ONE_OF(source, -1, 0, 0, 1, 2, 7, 40, 200, 5000);
    sampling.top_p = ONE_OF(source, 1, 1, 0, 0.3137f, 0.9013f, 0.9991f);
    sampling.min_p = ONE_OF(source, 0, 0, 0.001f, 0.1f, 1);
    sampling.repeat_penalty = ONE_OF(source, 1, 0.5f, 1.5f);
    sampling.repeat_last_n = (int32_t)ONE_OF(source, -1, 0, 5, 64);
    sampling.presence_penalty = ONE_OF(source, 0, -2, 1);
    sampling.frequency_penalty = ONE_OF(source, 0, -1, 0.5f);
    return sampling;
}

static void test_agrees_with_a_sort(void **state)
{
    (void)state;
    static float logits[MOST_TOKENS];
    static double probabilities[MOST_TOKENS];
    random_source source = {1};
    for (int round = 0; round < 3000; round++) {
        uint32_t size = 8 + random_below(&source, round % 4 ? 200 : MOST_TOKENS - 8);
        float spread = ONE_OF(&source, 1, 5, 30), shift = ONE_OF(&source, -40, 0, 0, 10);
        for (uint32_t id = 0; id < size; id++) {
            float logit = spread * random_float(&source);
            logits[id] = round % 3 ? logit + shift : roundf(logit); /* Ties, and both zeros. */
        }
        baton_token tokens[HISTORY_LENGTH];
        for (size_t i = 0; i < HISTORY_LENGTH; i++)
            tokens[i] = (baton_token)random_below(&source, size + 2);
        sampler_history history = {tokens, HISTORY_LENGTH, random_below(&source, 41), 0};
        baton_bias biases[] = {{3, -INFINITY}, {(baton_token)size - 1, 4}, {0, -2}};
        baton_params params = {.sampling = random_sampling(&source), .biases = biases};
        params.seed = random_bits(&source);
        params.bias_count = random_below(&source, 4);
        params.ignore_eos = round % 2;

        baton_token token = pick(&params, logits, size, history);
        require(token >= 0 && token < (baton_token)size);
        reference_probabilities(&params, logits, size, &history, probabilities);
        double before = 0, fraction = observe_fraction(params.seed, history);
        for (baton_token id = 0; id < token; id++)
            before += probabilities[id];
        assert_true(probabilities[token] > 0);
        assert_true(before <= fraction + 1.0 / MOST_TOKENS + 1e-5);
        assert_true(before + probabilities[token] >= fraction - 1e-5);
    }
}

/* Chi-squared with 7 degrees of freedom passes 30 once in 10,000 runs. */
static void test_each_counter_gives_the_distribution(void **state)
{
    (void)state;
    const float logits[] = {0, 1, -1, 2, 0.5f, -2, 1.5f, 0};
    const int draws = 20000;
    for (int counter = 0; counter < 3; counter++) {
        baton_params params = {.sampling = plain};
        double expected[8], seen[8] = {0}, repeats = 0, chance = 0, chi_squared = 0;
        reference_probabilities(&params, logits, 8, &(sampler_history){0}, expected);
        for (int i = 0, previous = -1; i < draws; i++) {
            params.seed = counter == 0 ? (uint64_t)i << 40 : 0;
            sampler_history history = {.count = counter == 1 ? i : 0,
                                       .choice = counter == 2 ? i : 0};
            baton_token token = pick(&params, logits, 8, history);
            require(token >= 0);
            seen[token]++;
            repeats += token == previous;
            previous = token;
        }
        for (int id = 0; id < 8; id++) {
            chi_squared += pow(seen[id] - draws * expected[id], 2) / (draws * expected[id]);
            chance += expected[id] * expected[id];
        }
        assert_true(chi_squared < 30);
        assert_true(fabs(repeats / draws - chance) < 0.015);
    }
}

static void test_extreme_settings_stay_finite(void **state)
{
    (void)state;
    const float logits[] = {-FLT_MAX, 5, 30, 30.5f, -INFINITY};
    const baton_token tokens[] = {0, 1, 4};
    baton_params params = {.sampling = plain};
    params.sampling.temperature = FLT_TRUE_MIN;
    assert_int_equal(pick(&params, logits, 5, (sampler_history){0}), 3);
    params.sampling.repeat_last_n = -1;
    params.sampling.repeat_penalty = FLT_TRUE_MIN;
    assert_int_equal(pick(&params, logits, 5, (sampler_history){tokens, 3, 3, 0}), 1);
    params.sampling = plain;
    params.sampling.temperature = FLT_MAX;
    params.sampling.top_k = 1;
    assert_int_equal(pick(&params, logits, 5, (sampler_history){0}), 3);
}

static void test_bad_logits_fail(void **state)
{
    (void)state;
    const float bad_values[] = {NAN, -NAN, INFINITY};
    baton_params params = {.sampling = plain};
    float logprob;
    for (uint32_t i = 0; i < 300; i++) {
        float logits[100] = {0};
        logits[i / 3] = bad_values[i % 3];
        params.sampling.temperature = (float)(i % 2);
        assert_int_equal(pick(&params, logits, 100, (sampler_history){0}), -1);
        assert_contains(error.message, "NaN");
        assert_false(logprobs_compute(NULL, logits, 100, 0, &logprob, NULL, 0, &error));
        if (i >= 3) /* Spare rows are never read. */
            assert_in_range(pick(&params, logits, i / 3, (sampler_history){0}), 0, i / 3 - 1);
    }
    params.ignore_eos = true;
    assert_int_equal(pick(&params, (float[]){-INFINITY, 1, 1}, 3, (sampler_history){0}), -1);
    assert_contains(error.message, "banned");
}

static void assert_refused(baton_params params, const char *field)
{
    assert_null(create(&params, 3));
    assert_int_equal(error.status, BATON_ERROR_INVALID);
    assert_string_equal(error.field, field);
}

#define assert_setting_refused(name, value)        \
    do {                                           \
        baton_params params = {.sampling = plain}; \
        params.sampling.name = (value);            \
        assert_refused(params, #name);             \
    } while (0)

static void test_validation_names_the_field(void **state)
{
    (void)state;
    assert_setting_refused(temperature, -0.1f);
    assert_setting_refused(temperature, NAN);
    assert_setting_refused(temperature, INFINITY);
    assert_setting_refused(top_k, -2);
    assert_setting_refused(top_p, 1.01f);
    assert_setting_refused(min_p, -1);
    assert_setting_refused(repeat_penalty, 0);
    assert_setting_refused(repeat_last_n, -2);
    assert_setting_refused(presence_penalty, 101);
    assert_setting_refused(frequency_penalty, -101);
    assert_setting_refused(typical_p, 1.5f);
    assert_setting_refused(xtc_threshold, NAN);
    assert_setting_refused(min_keep, -1);
    assert_setting_refused(dry_multiplier, -1);
    assert_setting_refused(dry_allowed_length, DRY_LONGEST_REPEAT + 1);
    assert_refused((baton_params){.sampling = plain, .top_logprobs = 21}, "top_logprobs");
    const baton_bias bad[] = {{3, 1}, {-1, 1}, {0, 2e9f}, {0, NAN}, {0, INFINITY}, {0, -INFINITY}};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_refused(
            (baton_params){
                .sampling = plain, .biases = &bad[i], .bias_count = 1, .ignore_eos = true},
            "logit_bias");
}

static const char *const no_breakers[1];

/* The length of the longest repeat that `next` would go on with, or -1. */
static int longest_repeat(const baton_token *tokens, size_t count, baton_token next)
{
    int longest = -1;
    for (size_t at = 1; at < count; at++) {
        size_t length = 0;
        while (tokens[at] == next && length < MIN(at, DRY_LONGEST_REPEAT) &&
               tokens[at - 1 - length] == tokens[count - 1 - length])
            length++;
        longest = tokens[at] == next ? MAX(longest, (int)length) : longest;
    }
    return longest;
}

static void test_dry_agrees_with_a_search(void **state)
{
    (void)state;
    static baton_token tokens[3 * DRY_LONGEST_REPEAT];
    random_source source = {3};
    for (int round = 0; round < 600; round++) {
        size_t count = 1 + random_below(&source, round % 30 ? 60 : COUNT_OF(tokens));
        size_t period = 1 + random_below(&source, 7);
        for (size_t i = 0; i < count; i++) {
            bool is_new = i < period || random_below(&source, (uint32_t)count) < 2;
            tokens[i] = is_new ? (baton_token)random_below(&source, 3) : tokens[i - period];
        }
        baton_params params = {.sampling = plain, .dry_breakers = no_breakers};
        params.sampling.dry_multiplier = 0.5f;
        params.sampling.dry_base = count > 60 ? 1.002f : 1.05f;
        params.sampling.dry_allowed_length = (int32_t)random_below(&source, 4);
        params.sampling.dry_penalty_last_n = round % 3 ? -1 : 1 + round % 40;
        size_t window = round % 3 ? count : MIN(count, 1 + (size_t)round % 40);
        baton_token token = pick(&params, (float[4]){0}, 4, (sampler_history){tokens, count, 0, 0});
        baton_logprob top[4];
        float own;
        assert_int_equal(sampler_last_logprobs(scratch, token, &own, top, 4), 4);
        for (size_t i = 0; i < 4; i++) { /* Token 3 is never penalised. */
            int beyond = longest_repeat(tokens + count - window, window, top[i].token) -
                         params.sampling.dry_allowed_length;
            double penalty = beyond < 0 ? 0 : 0.5 * pow(params.sampling.dry_base, beyond);
            assert_true(fabs(top[0].logprob - top[i].logprob - penalty) < 1e-4);
        }
    }
}

/* A search from each position would take hours. */
static void test_dry_on_a_long_repeat_and_with_extreme_settings(void **state)
{
    (void)state;
    enum {
        COUNT = 1 << 22
    };
    baton_token *tokens = calloc(COUNT, sizeof *tokens);
    require(tokens);
    baton_params params = {.sampling = sampling_usual(), .dry_breakers = no_breakers};
    params.sampling.dry_multiplier = params.sampling.dry_base = 1e6f;
    params.sampling.dry_penalty_last_n = -1;
    sampler_history history = {tokens, COUNT, 0, 0};
    assert_int_equal(pick(&params, (float[]){99, 0}, 2, history), 1);
    assert_int_equal(pick(&params, (float[]){99, -INFINITY}, 2, history), 0);
    free(tokens);
}

static void test_any_steps_leave_a_token_that_is_allowed(void **state)
{
    (void)state;
    random_source source = {4};
    for (int round = 0; round < 20000; round++) {
        float logits[12];
        baton_token tokens[12];
        baton_sampler steps[8];
        for (size_t i = 0; i < 12; i++) {
            logits[i] = i == 5 ? 0 : ONE_OF(&source, 0, 0, 1, -200, -INFINITY, FLT_MAX, -FLT_MAX);
            tokens[i] = (baton_token)random_below(&source, 4) * 5 - 5;
        }
        for (size_t i = 0; i < 8; i++)
            steps[i] = sampler_order_of_llama.steps[random_below(&source, 9)];
        baton_params params = {.samplers = steps, .sampler_count = 8, .dry_breakers = no_breakers};
        params.seed = random_bits(&source);
        for (sampling_number which = 0; which < SAMPLING_NUMBER_COUNT; which++) {
            const sampling_field *row = &sampling_fields[which];
            double values[] = {row->lowest, row->highest, row->usual, row->whole ? 3 : 1e-30, 0.5};
            sampling_set(&params.sampling, which, values[random_below(&source, 5)]);
        }
        baton_token token = pick(&params, logits, 12, (sampler_history){tokens, 12, 3, 0});
        assert_in_range(token, 0, 11);
        assert_true(logits[token] > -INFINITY);
    }
}

static void test_our_logarithm_agrees_with_the_librarys(void **state)
{
    (void)state;
    assert_true(log_f64(1) == 0);
    for (int power = -7000; power <= 7000; power++)
        assert_true(fabs(log_f64(exp(power / 10.0)) - power / 10.0) < 1e-12);
}

static void test_biases_for_one_token_add_up(void **state)
{
    (void)state;
    const baton_bias biases[] = {{1, 2}, {0, -INFINITY}, {1, 2}, {0, 100}, {0, -INFINITY}};
    baton_params params = {.sampling = plain, .biases = biases, .bias_count = COUNT_OF(biases)};
    params.sampling.temperature = 0;
    assert_int_equal(pick(&params, (float[]){9, 0, 3}, 3, (sampler_history){0}), 1);
}

static void test_logprobs_agree_with_a_sort(void **state)
{
    (void)state;
    random_source source = {2};
    for (int round = 0; round < 200; round++) {
        float logits[700] = {0}, logprob;
        baton_logprob sorted[700], top[BATON_MAX_TOP_LOGPROBS];
        uint32_t size = 2 + random_below(&source, round % 2 ? 20 : 698);
        double total = 0;
        for (uint32_t id = 0; id < size; id++) {
            logits[id] = id == 1 ? -INFINITY : roundf(40 * random_float(&source)) / 2 + 200;
            sorted[id] = (baton_logprob){(baton_token)id, logits[id]};
            total += exp((double)logits[id]);
        }
        qsort(sorted, size, sizeof *sorted, compare_best_first);
        uint32_t wanted = random_below(&source, BATON_MAX_TOP_LOGPROBS + 1);
        assert_true(logprobs_compute(NULL, logits, size, 0, &logprob, top, wanted, &error));
        assert_true(fabs(logprob - (logits[0] - log(total))) < 1e-5);
        for (uint32_t i = 0; i < MIN(wanted, size); i++) {
            assert_int_equal(top[i].token, sorted[i].token);
            assert_true(fabs(top[i].logprob - fmax(sorted[i].logprob - log(total), -9999)) < 1e-5);
        }
        assert_true(
            logprobs_compute(NULL, logits, size, (baton_token)size, &logprob, NULL, 0, &error));
        assert_true(logprob == -9999);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_agrees_with_a_sort),
        cmocka_unit_test(test_each_counter_gives_the_distribution),
        cmocka_unit_test(test_extreme_settings_stay_finite),
        cmocka_unit_test(test_bad_logits_fail),
        cmocka_unit_test(test_validation_names_the_field),
        cmocka_unit_test(test_dry_agrees_with_a_search),
        cmocka_unit_test(test_dry_on_a_long_repeat_and_with_extreme_settings),
        cmocka_unit_test(test_any_steps_leave_a_token_that_is_allowed),
        cmocka_unit_test(test_our_logarithm_agrees_with_the_librarys),
        cmocka_unit_test(test_biases_for_one_token_add_up),
        cmocka_unit_test(test_logprobs_agree_with_a_sort),
    };
    scratch = sampler_scratch_create(MOST_TOKENS);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    sampler_scratch_free(scratch);
    return failures;
}

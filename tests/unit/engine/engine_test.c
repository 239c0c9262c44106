/* The engine's conduct: validation, text, limits, cancelling, draining, and a backend that fails,
 * stalls or returns NaN. */
#include <math.h>
#include <poll.h>
#include <unistd.h>

#include "backend/devices.h"
#include "base/numeric.h"
#include "engine/engine.h"
#include "engine/setup/pool_size.h"
#include "support/replies.h"
#include "support/testing.h"

#define POISON TINY_UNKNOWN /* A span that ends in this token gets NaN logits. */
#define UNLIMITED 1000000

/* ---- The real backend, behind a gate ---- */

static struct {
    bool (*run)(backend *, const step *, const float *, float *, baton_error *);
    atomic_int entered; /* Steps that have reached the gate. */
    atomic_int allowed; /* Steps that may pass it. */
    atomic_bool broken;
} gate;

static bool gated_run(backend *self, const step *work, const float *input, float *output,
                      baton_error *error)
{
    for (int turn = gate.entered++; turn >= gate.allowed;)
        poll(NULL, 0, 1);
    if (gate.broken)
        return error_set(error, BATON_ERROR_IO, "the device fell off");
    if (!gate.run(self, work, input, output, error))
        return false;
    const baton_token *tokens = step_tokens(work);
    for (uint32_t i = 0; i < work->count.spans; i++) {
        const step_span *span = &step_spans(work)[i];
        tokens += span->rows;
        if (span->outputs > 0 && tokens[-1] == POISON)
            output[7] = NAN;
        output += (size_t)span->outputs * TINY_VOCABULARY;
    }
    return true;
}

static backend *gated_open(const char *name, const backend_options *options, baton_error *error)
{
    backend *device = backend_open(name, options, error);
    require(device);
    gate.run = device->run;
    device->run = gated_run;
    return device;
}

static baton_engine *gated_start(baton_options options, int allowed)
{
    gate.entered = 0;
    gate.allowed = allowed;
    gate.broken = false;
    baton_engine *engine = engine_open(&options, gated_open, NULL);
    require(engine);
    return engine;
}

static void gated_close(baton_engine *engine)
{
    assert_int_equal(status_of(engine).kv_tokens_used, 0);
    gate.allowed = UNLIMITED;
    baton_close(engine);
}

static baton_request *small_start(baton_engine *engine, uint32_t topic)
{
    return request_start(engine, params_of(engine, topic, 0, 20, 5));
}

static void expect_failure(baton_request *request, baton_status status, const char *part)
{
    reply got = request_finish(request);
    assert_int_equal(got.ending, BATON_EVENT_FAILED);
    assert_int_equal(got.error.status, status);
    assert_contains(got.error.message, part);
}

static void expect_completion(baton_request *request)
{
    assert_int_equal(request_finish(request).ending, BATON_EVENT_COMPLETED);
}

/* ---- Validation ---- */

static void expect_unopened(baton_options options, const char *field)
{
    baton_engine *engine;
    baton_error error;
    assert_int_equal(baton_open(&options, &engine, &error), BATON_ERROR_INVALID);
    assert_string_equal(error.field, field);
    assert_int_equal(baton_open(&options, &engine, NULL), BATON_ERROR_INVALID);
}

#define EXPECT_UNOPENED(member, value, field)   \
    do {                                        \
        baton_options changed = tiny_options(); \
        changed.member = (value);               \
        expect_unopened(changed, field);        \
    } while (0)

static void bad_options_are_named(void **state)
{
    (void)state;
    EXPECT_UNOPENED(model_path, NULL, "model");
    EXPECT_UNOPENED(kv_tokens, UINT32_MAX, "ctx-size");
    EXPECT_UNOPENED(slots, BATON_MAX_SLOTS + 1, "parallel");
    EXPECT_UNOPENED(threads, UINT32_MAX, "threads");
    EXPECT_UNOPENED(admission_timeout_ms, NAN, "admission-timeout");
    EXPECT_UNOPENED(batch_wait_ms, -1, "batch-wait-ms");
    EXPECT_UNOPENED(prefill_policy, "eager", "prefill-policy");
}

static void expect_refused(baton_engine *engine, baton_params params, const char *field)
{
    baton_request *request;
    baton_fit_report report;
    baton_error error;
    assert_int_equal(baton_submit(engine, &params, &request, &error), BATON_ERROR_INVALID);
    assert_string_equal(error.field, field);
    assert_int_equal(baton_fit(engine, &params, &report, NULL), BATON_ERROR_INVALID);
}

#define EXPECT_REFUSED(member, value, field)                  \
    do {                                                      \
        baton_params changed = params_of(engine, 0, 0, 1, 1); \
        changed.member = (value);                             \
        expect_refused(engine, changed, field);               \
    } while (0)

static void bad_parameters_are_named(void **state)
{
    (void)state;
    baton_engine *engine = engine_start(tiny_options());
    EXPECT_REFUSED(prompt_count, 0, "prompt");
    EXPECT_REFUSED(prompt, &(baton_token){-1}, "prompt");
    EXPECT_REFUSED(prompt, &(baton_token){TINY_VOCABULARY}, "prompt");
    EXPECT_REFUSED(max_tokens, -2, "max_tokens");
    EXPECT_REFUSED(choices, 0, "n");
    EXPECT_REFUSED(choices, BATON_MAX_CHOICES + 1, "n");
    EXPECT_REFUSED(top_logprobs, BATON_MAX_TOP_LOGPROBS + 1, "top_logprobs");
    EXPECT_REFUSED(sampling.temperature, NAN, "temperature");
    baton_close(engine);
}

static void the_context_bounds_prompt_and_reply(void **state)
{
    (void)state;
    baton_options options = tiny_options();
    options.kv_tokens = 100;
    baton_engine *engine = engine_start(options);
    baton_params params = params_of(engine, 0, 0, 100, 1);
    baton_request *request;
    baton_fit_report report;
    baton_error error;
    assert_int_equal(baton_submit(engine, &params, &request, &error), BATON_ERROR_CONTEXT);
    assert_string_equal(error.message, "This model's maximum context length is 100 tokens. The "
                                       "request (100 tokens) exceeds the available context size.");
    assert_int_equal(baton_fit(engine, &params, &report, NULL), BATON_OK);
    assert_false(report.fits || report.fits_now);

    const int64_t cases[][3] = {{99, -1, 1}, {90, INT64_C(1) << 40, 10}, {9, 0, 0}, {9, 2, 2}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        params = params_of(engine, 0, 0, cases[i][0], cases[i][1]);
        assert_int_equal(baton_fit(engine, &params, &report, NULL), BATON_OK);
        assert_true(report.fits && report.fits_now);
        assert_int_equal(report.reserved_tokens, cases[i][0] + cases[i][2]);
        reply got = request_run(engine, params);
        assert_int_equal(got.usage.cached_tokens, report.cached_tokens);
        assert_int_equal(got.usage.generated_tokens, cases[i][2]);
        assert_int_equal(got.choices[0].count, cases[i][2]);
        assert_int_equal(got.choices[0].finish, BATON_FINISH_LENGTH);
    }
    baton_close(engine);
}

static void a_chosen_pool_keeps_a_quarter_when_idle(void **state)
{
    (void)state;
    baton_options options = tiny_options();
    options.slots = 1;
    baton_engine *engine = engine_start(options);
    assert_int_equal(baton_get_info(engine)->kv_tokens, 4 * TINY_CONTEXT);
    for (uint32_t topic = 0; topic < 80; topic++)
        request_run(engine, params_of(engine, topic, 0, 8, 0));
    assert_int_equal(status_of(engine).kv_tokens_idle, TINY_CONTEXT);
    baton_close(engine);
}

static void a_steps_logits_follow_the_slots_as_far_as_memory_allows(void **state)
{
    (void)state;
    const size_t mib_of_floats = 1 << 18;
    const uint64_t gib = 1 << 30;
    assert_int_equal(step_outputs_choose(16, mib_of_floats, 64 * gib), 64);
    assert_int_equal(step_outputs_choose(500, mib_of_floats, 64 * gib), 500);
    assert_int_equal(step_outputs_choose(500, mib_of_floats, 8 * gib), 256);
    assert_int_equal(step_outputs_choose(500, mib_of_floats, 0), 64);
}

/* ---- Text ---- */

static void text_hides_control_tokens_and_mends_bytes(void **state)
{
    (void)state;
    const struct {
        baton_token last, biased;
        const char *stop, *text;
        uint32_t generated;
        baton_finish finish;
    } cases[] = {
        {'a', TINY_WORD, NULL, " hi hi hi", 3, BATON_FINISH_LENGTH},
        {TINY_BOS, TINY_WORD, NULL, "hi hi hi", 3, BATON_FINISH_LENGTH},
        {'a', TINY_WORD, "i h", " h", 2, BATON_FINISH_STOP},
        {'a', TINY_WORD, "hi!", " hi hi hi", 3, BATON_FINISH_LENGTH},
        {'a', 0xE4, NULL, "\uFFFD\uFFFD\uFFFD", 3, BATON_FINISH_LENGTH},
        {'a', TINY_EOS, NULL, "", 1, BATON_FINISH_END_TOKEN},
        {'a', TINY_CONTROL, NULL, "", 3, BATON_FINISH_LENGTH},
        {'a', TINY_CONTROL, "<|tool|>", "", 1, BATON_FINISH_STOP},
        {'a', TINY_CONTROL, "|><|", "", 2, BATON_FINISH_STOP},
    };
    baton_engine *engine = engine_start(tiny_options());
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        baton_params params = params_of(engine, 0, 0, 1, 3);
        baton_bias bias = {cases[i].biased, 100};
        baton_stop stop = {cases[i].stop, NULL, cases[i].stop ? strlen(cases[i].stop) : 0};
        params.prompt = &cases[i].last;
        params.ignore_eos = false;
        params.biases = &bias;
        params.bias_count = 1;
        params.stops = &stop;
        params.stop_count = cases[i].stop != NULL;
        reply got = request_run(engine, params);
        assert_string_equal(got.choices[0].text, cases[i].text);
        assert_int_equal(got.choices[0].finish, cases[i].finish);
        assert_int_equal(got.usage.generated_tokens, cases[i].generated);
        assert_int_equal(got.choices[0].count, cases[i].generated - (cases[i].biased == TINY_EOS));
    }
    baton_close(engine);
}

/* ---- Waiting and leaving ---- */

static bool descriptor_is_ready(const baton_request *request)
{
    struct pollfd watched = {.fd = baton_request_descriptor(request), .events = POLLIN};
    return poll(&watched, 1, 0) == 1;
}

static void the_queue_has_a_limit_and_a_timeout(void **state)
{
    (void)state;
    baton_options options = tiny_options();
    options.kv_tokens = 1000;
    options.queue_limit = 1;
    options.admission_timeout_ms = 1;
    baton_engine *engine = gated_start(options, 0);
    baton_request *holder = request_start(engine, params_of(engine, 0, 0, 300, 500));
    await(gate.entered == 1);
    baton_params params = params_of(engine, 1, 0, 200, 100);
    baton_request *waiter = request_start(engine, params);
    baton_request *excess;
    assert_int_equal(baton_submit(engine, &params, &excess, NULL), BATON_ERROR_BUSY);
    assert_int_equal(status_of(engine).waiting, 1);
    assert_true(status_of(engine).retry_after_seconds >= 1);
    assert_false(descriptor_is_ready(waiter));
    assert_null(baton_next_event(waiter, 2));
    gate.allowed = UNLIMITED;
    await(descriptor_is_ready(waiter));
    expect_failure(waiter, BATON_ERROR_BUSY,
                   "300 tokens of the KV token budget, active 800, capacity 1000");
    baton_release(holder);
    gated_close(engine);
}

static void a_cancel_ends_a_request_at_once_and_keeps_its_prefill(void **state)
{
    (void)state;
    baton_options options = tiny_options();
    options.slots = 1;
    options.prefill_policy = "fixed";
    options.prefill_chunk = 50;
    baton_engine *engine = gated_start(options, 1);
    baton_request *prefilling = request_start(engine, params_of(engine, 0, 0, 300, 5));
    baton_request *queued = small_start(engine, 1);
    await(gate.entered == 2);
    baton_cancel(queued);
    baton_cancel(prefilling);
    reply never_ran = request_finish(queued);
    assert_true(never_ran.ending == BATON_EVENT_CANCELLED && !never_ran.admitted);
    assert_int_equal(request_finish(prefilling).ending, BATON_EVENT_CANCELLED);

    gate.allowed = UNLIMITED;
    reply retried = request_run(engine, params_of(engine, 0, 0, 300, 5));
    assert_int_equal(retried.usage.cached_tokens, 100);
    assert_true(retried.usage.prefill_ms > 0 && retried.usage.decode_ms > 0);
    assert_true(retried.usage.first_token_ms >= retried.usage.prefill_ms);
    assert_int_equal(status_of(engine).computed_tokens, 304);
    gated_close(engine);
}

static void a_choice_stopped_during_a_step_gives_its_held_text_and_no_more(void **state)
{
    (void)state;
    baton_engine *engine = gated_start(tiny_options(), 3);
    baton_params params = params_of(engine, 0, 0, 1, 50);
    params.biases = &(baton_bias){'a', 100};
    params.bias_count = 1;
    params.stops = &(baton_stop){"aab", NULL, 3};
    params.stop_count = 1;
    baton_request *request = request_start(engine, params);
    await(gate.entered == 4);
    baton_stop_choice(request, 0);
    reply got = request_finish(request);
    assert_int_equal(got.ending, BATON_EVENT_COMPLETED);
    assert_int_equal(got.choices[0].finish, BATON_FINISH_CALLER);
    assert_string_equal(got.choices[0].text, "aaa");
    gate.allowed = UNLIMITED;
    await(status_of(engine).steps == 4);
    assert_int_equal(status_of(engine).generated_tokens, 3);
    gated_close(engine);
}

static void slots_show_their_phase_and_resize(void **state)
{
    (void)state;
    baton_options options = tiny_options();
    options.slots = 1;
    baton_engine *engine = gated_start(options, 1);
    baton_request *requests[] = {small_start(engine, 0), small_start(engine, 1)};
    baton_slot slots[3];
    await(gate.entered == 2);
    assert_int_equal(baton_set_slots(engine, 0, NULL), BATON_ERROR_INVALID);
    assert_int_equal(baton_set_slots(engine, 3, NULL), BATON_OK);
    gate.allowed = 2;
    await(gate.entered == 3);
    assert_int_equal(baton_get_slots(engine, slots, 3), 3);
    assert_true(slots[0].phase == BATON_SLOT_DECODE && slots[0].generated_tokens == 2);
    assert_int_equal(slots[1].phase, BATON_SLOT_PREFILL);
    assert_int_equal(slots[1].request_id, baton_request_id(requests[1]));
    assert_int_equal(slots[2].phase, BATON_SLOT_IDLE);
    assert_int_equal(baton_set_slots(engine, 1, NULL), BATON_OK);
    assert_int_equal(baton_get_slots(engine, slots, 0), 2);
    gate.allowed = UNLIMITED;
    expect_completion(requests[0]);
    expect_completion(requests[1]);
    assert_int_equal(baton_get_slots(engine, slots, 0), 1);
    gated_close(engine);
}

static void *drain_patiently(void *engine)
{
    baton_drain(engine, PATIENCE_MS);
    return NULL;
}

static void draining_lets_admitted_requests_finish_within_the_grace(void **state)
{
    (void)state;
    for (int patient = 0; patient < 2; patient++) {
        baton_options options = tiny_options();
        options.slots = 1;
        baton_engine *engine = gated_start(options, 0);
        baton_request *running = small_start(engine, 0);
        baton_request *queued = small_start(engine, 1);
        pthread_t drainer;
        require(pthread_create(&drainer, NULL, drain_patiently, engine) == 0);
        expect_failure(queued, BATON_ERROR_UNAVAILABLE, "shutting down");
        baton_params params = params_of(engine, 0, 0, 5, 5);
        assert_int_equal(baton_submit(engine, &params, &queued, NULL), BATON_ERROR_UNAVAILABLE);
        assert_false(status_of(engine).healthy);
        if (patient) {
            gate.allowed = UNLIMITED;
            expect_completion(running);
        } else {
            baton_drain(engine, 1);
            expect_failure(running, BATON_ERROR_UNAVAILABLE, "shutting down");
        }
        pthread_join(drainer, NULL);
        gated_close(engine);
    }
}

/* ---- A bad backend ---- */

static void a_failed_step_fails_its_requests_and_the_health(void **state)
{
    (void)state;
    baton_engine *engine = gated_start(tiny_options(), UNLIMITED);
    reply before = request_finish(small_start(engine, 0));
    gate.allowed = gate.entered;
    baton_request *victim = small_start(engine, 1);
    await(gate.entered > gate.allowed);
    baton_request *bystander = small_start(engine, 0);
    gate.broken = true;
    gate.allowed++;
    expect_failure(victim, BATON_ERROR_INTERNAL, "the device fell off");
    assert_false(status_of(engine).healthy);
    gate.broken = false;
    gate.allowed = UNLIMITED;
    reply after = request_finish(bystander);
    assert_true(replies_equal(&before, &after));
    assert_int_equal(after.usage.cached_tokens, 0);
    assert_true(status_of(engine).healthy);
    gated_close(engine);
}

static void a_stalled_step_fails_the_health(void **state)
{
    (void)state;
    baton_options options = tiny_options();
    options.stall_timeout_ms = 5;
    baton_engine *engine = gated_start(options, 0);
    poll(NULL, 0, 10);
    assert_true(status_of(engine).healthy);
    baton_request *request = small_start(engine, 0);
    await(!status_of(engine).healthy);
    baton_token *tokens;
    size_t count;
    baton_text text = {.bytes = "tokenizing waits for no step", .length = 28};
    assert_int_equal(baton_tokenize(engine, &text, &tokens, &count, NULL), BATON_OK);
    baton_free(tokens);
    gate.allowed = UNLIMITED;
    expect_completion(request);
    assert_true(status_of(engine).healthy);
    gated_close(engine);
}

/* Before the step, the engine must not touch the file; during it, the handler takes the fault. */
static void a_file_that_is_cut_short_fails_the_engine_and_not_the_process(void **state)
{
    (void)state;
    for (int during_step = 0; during_step < 2; during_step++) {
        char path[] = "/tmp/baton-cut-XXXXXX";
        tiny_model_write(path);
        baton_options options = tiny_options();
        options.model_path = path;
        baton_engine *engine = gated_start(options, during_step ? 0 : UNLIMITED);
        baton_request *request = NULL;
        if (during_step) {
            baton_catch_bus_errors();
            request = small_start(engine, 0);
            await(gate.entered == 1);
        }
        require(truncate(path, 0) == 0 && unlink(path) == 0);
        gate.allowed = UNLIMITED;
        expect_failure(request ? request : small_start(engine, 0), BATON_ERROR_UNAVAILABLE, path);
        assert_int_equal(map_guard_tripped(engine->config.model->files->map.guard), during_step);
        assert_int_equal(status_of(engine).generated_tokens, 0);
        assert_false(status_of(engine).healthy);
        gated_close(engine);
    }
}

static void a_stream_takes_part_in_every_step_of_a_long_prompt(void **state)
{
    (void)state;
    baton_options options = tiny_options();
    options.kv_tokens = 2 * TINY_CONTEXT;
    options.slots = 2;
    options.spec = "off";
    options.prefill_policy = "fixed";
    options.prefill_chunk = 64;
    baton_engine *engine = gated_start(options, 1);
    baton_request *stream = request_start(engine, params_of(engine, 0, 0, 20, 100));
    await(gate.entered == 2);
    baton_request *reading = request_start(engine, params_of(engine, 1, 0, 2000, 1));
    for (uint64_t steps = 2, computed = 20; computed < 1900; steps++) {
        gate.allowed++;
        await(gate.entered > gate.allowed);
        baton_engine_status status = status_of(engine);
        assert_int_equal(status.generated_tokens, steps);
        assert_in_range(status.computed_tokens - computed, 1, 1 + 64);
        computed = status.computed_tokens;
    }
    gate.allowed = UNLIMITED;
    assert_int_equal(request_finish(reading).ending, BATON_EVENT_COMPLETED);
    assert_int_equal(request_finish(stream).ending, BATON_EVENT_COMPLETED);
    gated_close(engine);
}

static void nan_logits_fail_one_request_alone(void **state)
{
    (void)state;
    baton_options options = tiny_options();
    options.slots = 2;
    options.batch_wait_ms = 60000;
    baton_engine *engine = gated_start(options, UNLIMITED);
    baton_params params = params_of(engine, 0, 0, 1, 5);
    params.prompt = &(baton_token){POISON};
    baton_request *poisoned = request_start(engine, params);
    baton_request *neighbour = small_start(engine, 1);
    expect_failure(poisoned, BATON_ERROR_MODEL, "NaN");
    expect_completion(neighbour);
    assert_int_equal(status_of(engine).steps, 5);
    assert_true(status_of(engine).healthy);
    gated_close(engine);
}

/* ---- Many callers ---- */

static void *caller_run(void *engine)
{
    static atomic_uint seeds;
    random_source random = {++seeds};
    for (int i = 0; i < 60; i++) {
        baton_params params = params_of(engine, random_below(&random, 4), 30, 40, 12);
        params.choices = 1 + random_below(&random, 2);
        params.session_id = random_below(&random, 3) ? NULL : "shared";
        baton_request *request = request_start(engine, params);
        for (uint32_t events = random_below(&random, 20); events > 0; events--) {
            baton_next_event(request, PATIENCE_MS);
            baton_stop_choice(request, random_below(&random, 30));
        }
        baton_set_slots(engine, 1 + random_below(&random, 4), NULL);
        baton_release(request);
    }
    return NULL;
}

static void callers_may_leave_at_any_moment(void **state)
{
    (void)state;
    baton_options options = tiny_options();
    options.kv_tokens = 160;
    baton_engine *engine = gated_start(options, UNLIMITED);
    pthread_t callers[4];
    for (size_t i = 0; i < COUNT_OF(callers); i++)
        require(pthread_create(&callers[i], NULL, caller_run, engine) == 0);
    for (size_t i = 0; i < COUNT_OF(callers); i++)
        pthread_join(callers[i], NULL);
    engine_state *locked = state_lock(engine->lock);
    assert_null(scheduler_check(&locked->sched));
    assert_null(locked->sched.first);
    state_unlock(locked);
    gated_close(engine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_options_are_named),
        cmocka_unit_test(bad_parameters_are_named),
        cmocka_unit_test(the_context_bounds_prompt_and_reply),
        cmocka_unit_test(a_chosen_pool_keeps_a_quarter_when_idle),
        cmocka_unit_test(a_steps_logits_follow_the_slots_as_far_as_memory_allows),
        cmocka_unit_test(text_hides_control_tokens_and_mends_bytes),
        cmocka_unit_test(the_queue_has_a_limit_and_a_timeout),
        cmocka_unit_test(a_cancel_ends_a_request_at_once_and_keeps_its_prefill),
        cmocka_unit_test(a_choice_stopped_during_a_step_gives_its_held_text_and_no_more),
        cmocka_unit_test(slots_show_their_phase_and_resize),
        cmocka_unit_test(draining_lets_admitted_requests_finish_within_the_grace),
        cmocka_unit_test(a_failed_step_fails_its_requests_and_the_health),
        cmocka_unit_test(a_stalled_step_fails_the_health),
        cmocka_unit_test(a_file_that_is_cut_short_fails_the_engine_and_not_the_process),
        cmocka_unit_test(a_stream_takes_part_in_every_step_of_a_long_prompt),
        cmocka_unit_test(nan_logits_fail_one_request_alone),
        cmocka_unit_test(callers_may_leave_at_any_moment),
    };
    return cmocka_run_group_tests(tests, tiny_setup, tiny_teardown);
}

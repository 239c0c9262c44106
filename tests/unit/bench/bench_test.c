/* The benchmark's statistics, its event reader, and its figures on a clock of our own. */
#include <math.h>
#include <string.h>

#include "base/numeric.h"
#include "bench/sse.h"
#include "bench/timing.h"
#include "bench/workloads.h"
#include "support/testing.h"

static void assert_near(double actual, double expected)
{
    if (!(fabs(actual - expected) <= 1e-9 * fabs(expected)))
        fail_msg("%.12g is not %.12g", actual, expected);
}

static void test_summaries(void **state)
{
    (void)state;
    series list = {0};
    assert_true(isnan(series_summarise(&list).median));
    const struct {
        double added, median, spread;
    } steps[] = {{10, 10, 0}, {30, 20, 1}, {5, 10, 2.5}, {15, 12.5, 2}, {1005, 15, 1000.0 / 15}};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        require(series_add(&list, steps[i].added));
        assert_near(series_summarise(&list).median, steps[i].median);
        assert_near(series_summarise(&list).spread, steps[i].spread);
    }
    assert_near(series_summarise(&list).lowest, 5);
    assert_near(series_summarise(&list).highest, 1005);
    series_free(&list);
}

/* ---- Events ---- */

/* Each event's data is followed by '|'. */
static void assert_events(const char *input, const char *expected)
{
    sse_reader reader = {0};
    buffer seen = {0};
    for (; *input; input++) {
        if (sse_read(&reader, *input) == SSE_EVENT)
            buffer_printf(&seen, "%s|", buffer_string(&reader.event));
    }
    assert_string_equal(buffer_string(&seen), expected);
    buffer_free(&seen);
    sse_free(&reader);
}

static void test_events(void **state)
{
    (void)state;
    assert_events("data: a\n\ndata:b\r\n\r\ndata:  c\r\rdata: d\r\n\n", "a|b| c|d|");
    assert_events("data: a\r\ndata\r\ndata: b\r\n\r\n", "a\n\nb|");
    assert_events(": ping\n\nevent: x\nid: 1\ndatum: y\ndatabase: z\ndat\n\n\n\n", "");
    assert_events("data: a\n: ping\ndata: b\n\ndata:\n\ndata: [DONE]\n", "a\nb||");
    assert_events("\xEF\xBB\xBF"
                  "data: a\n\n\xEF\xBB\xBF"
                  "data: b\n\n",
                  "a|");
}

static void test_an_endless_event_is_refused(void **state)
{
    (void)state;
    const char *const repeated[] = {"data: x", "data: x\n"};
    for (size_t i = 0; i < COUNT_OF(repeated); i++) {
        sse_reader reader = {0};
        size_t at = 0, length = strlen(repeated[i]);
        while (at < 5 * SSE_LONGEST_EVENT &&
               sse_read(&reader, repeated[i][at % length]) == SSE_MORE)
            at++;
        assert_in_range(at, SSE_LONGEST_EVENT, 4 * SSE_LONGEST_EVENT);
        sse_free(&reader);
    }
}

/* ---- Rates ---- */

/* clang-format off */
#define STREAM(tokens, ...) {.generated_tokens = (tokens), \
    .arrivals_ms.values = (double[]){__VA_ARGS__},         \
    .arrivals_ms.count = COUNT_OF(((double[]){__VA_ARGS__}))}
/* clang-format on */

static void test_decode_rates(void **state)
{
    (void)state;
    bench_stream in_threes = STREAM(9, 100, 130, 160), at_once = STREAM(9, 100);
    assert_near(timing_decode_rate(&in_threes, 1), 100);
    assert_true(isnan(timing_decode_rate(&at_once, 1)));

    /* Alone, each is faster than when both run. */
    bench_stream staggered[] = {STREAM(6, 0, 1, 2, 12, 22, 32), STREAM(5, 3, 13, 23, 33, 34)};
    assert_near(timing_decode_rate(staggered, 2), 200);
    bench_stream in_turn[] = {STREAM(3, 0, 10, 20), STREAM(3, 30, 40, 50)};
    assert_true(isnan(timing_decode_rate(in_turn, 2)));
}

/* ---- Workloads ---- */

/* A step takes 10 ms, and 1 ms more for each prompt token, and gives every stream a token. */
typedef struct {
    bench_client base;
    double now_ms;
    size_t slots;
    int open;
} model_client;

static bool model_start(bench_client *client, bench_stream *stream, const baton_token *prompt,
                        baton_error *error)
{
    (void)prompt, (void)error;
    ((model_client *)client)->open++;
    stream->sent_ms = ((model_client *)client)->now_ms;
    return true;
}

static bool model_advance(bench_client *client, bench_stream *streams, size_t count,
                          baton_error *error)
{
    (void)error;
    model_client *self = (model_client *)client;
    bench_stream *running[8];
    size_t running_count = 0;
    self->now_ms += 10;
    for (size_t i = 0; i < count && running_count < self->slots; i++) {
        if (streams[i].ended)
            continue;
        running[running_count++] = &streams[i];
        self->now_ms += streams[i].generated_tokens ? 0 : streams[i].prompt_count;
    }
    require(running_count > 0);
    for (size_t i = 0; i < running_count; i++) {
        bench_stream *stream = running[i];
        require(series_add(&stream->arrivals_ms, self->now_ms));
        stream->ended = ++stream->generated_tokens == stream->max_tokens;
        stream->ended_ms = self->now_ms;
        stream->prompt_tokens = stream->prompt_count;
    }
    return true;
}

static void model_drop(bench_client *client, bench_stream *stream)
{
    (void)stream;
    ((model_client *)client)->open--;
}

static bench_report run_on_model(const char *workloads, size_t slots)
{
    model_client client = {.base = {model_start, model_advance, model_drop, .vocabulary_size = 256,
                                    .weight_bytes = 1e6, .kv_bytes_per_token = 1000},
                           .slots = slots};
    bench_options options = {.workloads = workloads, .runs = 1, .reply_tokens = 20};
    bench_plan plan;
    bench_report report = {0};
    baton_error error;
    require(bench_plan_make(&plan, &options, &error));
    plan.threads = 2;
    require(bench_plan_run(&plan, &client.base, &report, &error));
    assert_int_equal(client.open, 0);
    return report;
}

static double figure_of(const bench_report *report, const char *workload, figure_kind kind)
{
    const report_row *row = report->rows;
    while (row->kind != kind || strcmp(row->workload, workload) != 0)
        require(++row < report->rows + report->count);
    return row->runs.count ? row->runs.values[0] : NAN;
}

static void test_figures(void **state)
{
    (void)state;
    bench_report report =
        run_on_model("memory:2,prefill:90,decode,streams:4,depth:990,shared:84,pause:500", 8);
    double bandwidth = figure_of(&report, "memory:2", FIGURE_BANDWIDTH) * 1e9;
    const struct {
        const char *workload;
        figure_kind kind;
        double value;
    } expected[] = {
        {"prefill:90", FIGURE_PREFILL, 900},
        {"prefill:90", FIGURE_FIRST_TOKEN, 100},
        {"decode", FIGURE_DECODE, 100},
        {"decode", FIGURE_DECODE_LIMIT, bandwidth / 1.026e6},
        {"decode", FIGURE_FIRST_TOKEN, 26},
        {"decode", FIGURE_MEDIAN_GAP, 10},
        {"streams:4", FIGURE_DECODE, 400},
        {"streams:4", FIGURE_THROUGHPUT, 80 / 0.264},
        {"streams:4", FIGURE_LONGEST_GAP, 10},
        {"depth:990", FIGURE_PREFILL, 990},
        {"depth:990", FIGURE_DECODE, 100},
        {"depth:990", FIGURE_DECODE_LIMIT, bandwidth / 2e6},
        {"shared:84", FIGURE_WALL_TIME, 0.96},
        {"shared:84", FIGURE_COMPUTED, 800},
        {"pause:500", FIGURE_LONGEST_GAP, 510},
    };
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_near(figure_of(&report, expected[i].workload, expected[i].kind), expected[i].value);
    report_free(&report);
}

/* It would otherwise seem to decode four streams at full speed, and never to pause. */
static void test_a_server_with_one_slot(void **state)
{
    (void)state;
    bench_report report = run_on_model("streams:4,pause:100", 1);
    assert_true(isnan(figure_of(&report, "streams:4", FIGURE_DECODE)));
    assert_near(figure_of(&report, "streams:4", FIGURE_THROUGHPUT), 20 / 0.216);
    assert_true(isnan(figure_of(&report, "pause:100", FIGURE_LONGEST_GAP)));
    report_free(&report);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_summaries),
        cmocka_unit_test(test_events),
        cmocka_unit_test(test_an_endless_event_is_refused),
        cmocka_unit_test(test_decode_rates),
        cmocka_unit_test(test_figures),
        cmocka_unit_test(test_a_server_with_one_slot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

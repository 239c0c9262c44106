#include "bench/workloads.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "bench/bandwidth.h"
#include "bench/peak.h"
#include "bench/timing.h"

enum {
    SHORT_TOKENS = 16, /* A short prompt, and a short reply. */
    STEPS_A_SHORT_PROMPT = 3,
    SHARING_STREAMS = 8,
    PIECES_BEFORE_PAUSE = 4,
    LONGEST_PROMPT = 1 << 20,
};

/* One call of bench_plan_run. */
typedef struct {
    const bench_plan *plan;
    bench_client *client;
    bench_report *report;
    baton_error *error;
    const bench_task *task;
    uint32_t run;
    baton_token *prompt; /* Room for the longest. */
    uint64_t next_prompt_id;
    bench_stream *streams;
    size_t stream_count;
    double bytes_per_second; /* The latest from the memory workload, or 0. */
    float temperature;       /* These three are for the streams that start next. */
    const char *schema;
    bool adapts; /* They take the model's adapters in turn. */
} session;

/* ---- Requests ---- */

/* Random tokens that follow from the id. Neighbouring ids differ in their very first token, so
 * that not even chance lets a cache serve any of the one from the other. */
static void prompt_fill(session *self, uint64_t id, uint32_t start, uint32_t count)
{
    uint64_t key = self->plan->seed + id;
    for (uint32_t i = 0; i < count; i++) {
        uint64_t bits = i == 0 ? key : mix64(mix64(key) + i);
        self->prompt[start + i] = (baton_token)(bits % self->client->vocabulary_size);
    }
}

/* The prompt is the first `kept` tokens of the one before, and then `fresh` new ones. */
static bool stream_start(session *self, uint32_t kept, uint32_t fresh, uint32_t max_tokens)
{
    prompt_fill(self, self->next_prompt_id++, kept, fresh);
    bench_stream *stream = &self->streams[self->stream_count++];
    *stream = (bench_stream){.prompt_count = kept + fresh,
                             .max_tokens = max_tokens,
                             .temperature = self->temperature,
                             .schema = self->schema};
    if (self->adapts)
        stream->adapter = (baton_adapter_use){
            (uint32_t)(stream - self->streams) % self->client->adapter_count, 1};
    return self->client->start(self->client, stream, self->prompt, self->error);
}

/* Returns when the stream has this many pieces of output, or has ended. */
static bool stream_await(session *self, const bench_stream *stream, size_t pieces)
{
    while (!stream->ended && stream->arrivals_ms.count < pieces) {
        if (!self->client->advance(self->client, self->streams, self->stream_count, self->error))
            return false;
    }
    return true;
}

/* A figure means nothing unless all the work was done. A server may add a BOS to the prompt. */
static bool stream_finish(session *self, const bench_stream *stream)
{
    if (!stream_await(self, stream, SIZE_MAX))
        return false;
    if (stream->prompt_tokens < stream->prompt_count ||
        stream->prompt_tokens > stream->prompt_count + 1)
        return error_set(self->error, BATON_ERROR_IO,
                         "a prompt of %u tokens was read as %" PRId64 "; is the context too small?",
                         stream->prompt_count, stream->prompt_tokens);
    if (stream->generated_tokens != stream->max_tokens)
        return error_set(self->error, BATON_ERROR_IO,
                         "%" PRId64 " tokens came of the %u asked for; the context must hold "
                         "them, and a server must honour ignore_eos",
                         stream->generated_tokens, stream->max_tokens);
    return true;
}

static bool streams_finish(session *self)
{
    for (size_t i = 0; i < self->stream_count; i++) {
        if (!stream_finish(self, &self->streams[i]))
            return false;
    }
    return true;
}

static void streams_drop(session *self)
{
    for (size_t i = 0; i < self->stream_count; i++) {
        self->client->drop(self->client, &self->streams[i]);
        series_free(&self->streams[i].arrivals_ms);
    }
    self->stream_count = 0;
}

/* One short request that is not timed. It pages the weights in, and outlasts a cancellation. */
static bool settle(session *self)
{
    streams_drop(self);
    bool ok = stream_start(self, 0, SHORT_TOKENS, 2) && streams_finish(self);
    streams_drop(self);
    return ok;
}

/* ---- Figures ---- */

static void record(session *self, figure_kind kind, double value)
{
    report_add(self->report, self->task->label, kind, value);
}

/* A step reads the active weights, and on average the KV of the prompt and half of the reply. */
static void record_decode_limit(session *self, const bench_stream *stream)
{
    const bench_client *client = self->client;
    double tokens = stream->prompt_count + stream->max_tokens / 2.0;
    double step_bytes = client->weight_bytes + tokens * client->kv_bytes_per_token;
    if (step_bytes > 0 && self->bytes_per_second > 0)
        record(self, FIGURE_DECODE_LIMIT, self->bytes_per_second / step_bytes);
}

/* Medians over the streams, and their longest gap. */
static bool record_latencies(session *self)
{
    series waits = {0}, gaps = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < self->stream_count; i++)
        ok = series_add(&waits, timing_first_token_ms(&self->streams[i])) &&
             timing_add_gaps(&self->streams[i], -INFINITY, INFINITY, &gaps);
    series_summary gap = series_summarise(&gaps);
    record(self, FIGURE_FIRST_TOKEN, series_summarise(&waits).median);
    record(self, FIGURE_MEDIAN_GAP, gap.median);
    record(self, FIGURE_LONGEST_GAP, gap.highest);
    series_free(&waits);
    series_free(&gaps);
    return ok || error_no_memory(self->error);
}

/* ---- Workloads ---- */

static bool run_memory(session *self, uint32_t mebibytes)
{
    if (!bandwidth_measure(mebibytes, self->plan->threads, &self->bytes_per_second, self->error))
        return false;
    record(self, FIGURE_BANDWIDTH, self->bytes_per_second / 1e9);
    return true;
}

static bool run_arithmetic(session *self, uint32_t unused)
{
    (void)unused;
    peak_rates rates;
    if (!peak_measure(self->plan->threads, &rates, self->error))
        return false;
    record(self, FIGURE_INTEGER_PEAK, rates.integers / 1e9);
    record(self, FIGURE_FLOAT_PEAK, rates.floats / 1e9);
    return true;
}

static bool run_prefill(session *self, uint32_t tokens)
{
    if (!stream_start(self, 0, tokens, 1) || !streams_finish(self))
        return false;
    record(self, FIGURE_PREFILL, timing_prefill_rate(self->streams));
    record(self, FIGURE_FIRST_TOKEN, timing_first_token_ms(self->streams));
    return true;
}

static bool replies_await(session *self, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        if (!stream_start(self, 0, SHORT_TOKENS, self->plan->options.reply_tokens))
            return false;
    }
    return streams_finish(self);
}

static bool generate(session *self, uint32_t count)
{
    if (!replies_await(self, count))
        return false;
    record(self, FIGURE_DECODE, timing_decode_rate(self->streams, count));
    return true;
}

static bool run_decode(session *self, uint32_t unused)
{
    (void)unused;
    if (!generate(self, 1))
        return false;
    record_decode_limit(self, self->streams);
    return record_latencies(self);
}

static bool run_streams(session *self, uint32_t count)
{
    if (!generate(self, count))
        return false;
    double tokens = (double)count * self->plan->options.reply_tokens;
    record(self, FIGURE_THROUGHPUT, tokens * 1e3 / timing_wall_ms(self->streams, count));
    return record_latencies(self);
}

static bool run_depth(session *self, uint32_t tokens)
{
    const bench_options *options = &self->plan->options;
    uint64_t task_id = (uint64_t)(self->task - self->plan->tasks);
    prompt_fill(self, options->reuse_depth ? task_id : self->next_prompt_id, 0, tokens);
    if (!stream_start(self, tokens, 0, options->reply_tokens) || !streams_finish(self))
        return false;
    if (!options->reuse_depth || self->run == 0)
        record(self, FIGURE_PREFILL, timing_prefill_rate(self->streams));
    record(self, FIGURE_DECODE, timing_decode_rate(self->streams, 1));
    record_decode_limit(self, self->streams);
    return true;
}

static bool run_shared(session *self, uint32_t prefix_tokens)
{
    prompt_fill(self, self->next_prompt_id++, 0, prefix_tokens);
    for (int i = 0; i < SHARING_STREAMS; i++) {
        if (!stream_start(self, prefix_tokens, SHORT_TOKENS, SHORT_TOKENS))
            return false;
    }
    if (!streams_finish(self))
        return false;
    double computed = 0;
    for (int i = 0; i < SHARING_STREAMS; i++) {
        const bench_stream *one = &self->streams[i];
        computed +=
            one->cached_tokens < 0 ? NAN : (double)(one->prompt_tokens - one->cached_tokens);
    }
    record(self, FIGURE_WALL_TIME, timing_wall_ms(self->streams, SHARING_STREAMS) / 1e3);
    record(self, FIGURE_COMPUTED, computed);
    return record_latencies(self);
}

static bool run_shared_depth(session *self, uint32_t prefix_tokens)
{
    const bench_options *options = &self->plan->options;
    uint64_t task_id = (uint64_t)(self->task - self->plan->tasks);
    prompt_fill(self, options->reuse_depth ? task_id : self->next_prompt_id++, 0, prefix_tokens);
    for (int i = 0; i < SHARING_STREAMS; i++) {
        if (!stream_start(self, prefix_tokens, SHORT_TOKENS, options->reply_tokens))
            return false;
    }
    if (!streams_finish(self))
        return false;
    record(self, FIGURE_DECODE, timing_decode_rate(self->streams, SHARING_STREAMS));
    return true;
}

/* The reply has a token for each of the long prompt's, so that it outlasts any fair cutting of
 * that prompt. It is cancelled as soon as it has shown that it goes on. */
static bool run_pause(session *self, uint32_t tokens)
{
    const bench_stream *reply = &self->streams[0], *intruder = &self->streams[1];
    if (!stream_start(self, 0, SHORT_TOKENS, tokens) ||
        !stream_await(self, reply, PIECES_BEFORE_PAUSE) || !stream_start(self, 0, tokens, 1) ||
        !stream_finish(self, intruder) || !stream_await(self, reply, reply->arrivals_ms.count + 1))
        return false;
    const series *arrivals = &reply->arrivals_ms;
    double served_ms = intruder->sent_ms + timing_first_token_ms(intruder);
    bool spans = arrivals->count > 0 && arrivals->values[arrivals->count - 1] >= served_ms;
    series gaps = {0};
    bool ok = timing_add_gaps(reply, intruder->sent_ms, intruder->ended_ms, &gaps);
    record(self, FIGURE_LONGEST_GAP, spans ? series_summarise(&gaps).highest : NAN);
    record(self, FIGURE_PREFILL, timing_prefill_rate(intruder));
    series_free(&gaps);
    return ok ? settle(self) : error_no_memory(self->error);
}

/* It has no end. Its strings are counted, so that no two of their tokens share a mask. */
static const char records_schema[] =
    "{\"type\":\"array\",\"minItems\":1000000,\"items\":{\"type\":\"object\",\"properties\":{"
    "\"title\":{\"type\":\"string\",\"maxLength\":80},"
    "\"slug\":{\"type\":\"string\",\"pattern\":\"^[a-z][a-z0-9 -]*$\",\"maxLength\":40},"
    "\"state\":{\"enum\":[\"open\",\"closed\"]},"
    "\"score\":{\"type\":\"integer\",\"minimum\":0,\"maximum\":1000},"
    "\"day\":{\"type\":\"string\",\"format\":\"date\"}},"
    "\"required\":[\"title\",\"slug\",\"state\",\"score\",\"day\"]}}";

/* Free and constrained replies in turn; which go first changes with each run. */
static bool schema_compare(session *self, uint32_t count, float temperature)
{
    double rates[2] = {NAN, NAN};
    bool ok = true;
    self->temperature = temperature;
    for (uint32_t turn = 0; ok && turn < 2; turn++) {
        uint32_t constrained = (turn + self->run) % 2;
        self->schema = constrained ? records_schema : NULL;
        ok = replies_await(self, count);
        rates[constrained] = ok ? timing_decode_rate(self->streams, count) : NAN;
        streams_drop(self);
    }
    self->temperature = 0;
    self->schema = NULL;
    if (!ok)
        return false;
    record(self, FIGURE_FREE_DECODE, rates[0]);
    record(self, FIGURE_DECODE, rates[1]);
    record(self, FIGURE_SPEED_KEPT, 100 * rates[1] / rates[0]);
    return true;
}

static bool run_schema(session *self, uint32_t count)
{
    return schema_compare(self, count, 0);
}

static bool run_schema_sampled(session *self, uint32_t count)
{
    return schema_compare(self, count, 1);
}

/* Replies without and with adapters in turn; which go first changes with each run. */
static bool run_adapters(session *self, uint32_t count)
{
    if (self->client->adapter_count == 0)
        return error_invalid(self->error, "workloads", "needs a model with --lora");
    double rates[2] = {NAN, NAN};
    bool ok = true;
    for (uint32_t turn = 0; ok && turn < 2; turn++) {
        self->adapts = (turn + self->run) % 2;
        ok = replies_await(self, count);
        rates[self->adapts] = ok ? timing_decode_rate(self->streams, count) : NAN;
        streams_drop(self);
    }
    self->adapts = false;
    if (!ok)
        return false;
    record(self, FIGURE_PLAIN_DECODE, rates[0]);
    record(self, FIGURE_DECODE, rates[1]);
    record(self, FIGURE_SPEED_KEPT, 100 * rates[1] / rates[0]);
    return true;
}

/* Over the steps from the last stream's first token to the first stream's end, which only decode.
 */
static bool serial_measure(session *self, uint32_t count, float temperature)
{
    bench_client *client = self->client;
    if (!client->status)
        return error_invalid(self->error, "workloads", "needs a model, not a server");
    bool ok = true;
    self->temperature = temperature;
    /* A prompt may take a few steps, during which the earlier streams go on. */
    uint32_t tokens = self->plan->options.reply_tokens + STEPS_A_SHORT_PROMPT * (count - 1);
    for (uint32_t i = 0; ok && i < count; i++)
        ok = stream_start(self, 0, SHORT_TOKENS, tokens);
    self->temperature = 0;
    for (uint32_t i = 0; ok && i < count; i++)
        ok = stream_await(self, &self->streams[i], 1);
    baton_engine_status before, after;
    client->status(client, &before);
    ok = ok && stream_finish(self, self->streams);
    client->status(client, &after);
    if (!ok || !streams_finish(self))
        return false;
    double steps = after.busy_ms > before.busy_ms ? (double)(after.steps - before.steps) : NAN;
    double serial_ms = after.serial_ms - before.serial_ms;
    record(self, FIGURE_BARRIERS, (double)(after.barriers - before.barriers) / steps);
    record(self, FIGURE_SERIAL_TIME, serial_ms * 1e3 / steps);
    record(self, FIGURE_SERIAL_SHARE, 100 * serial_ms / (after.busy_ms - before.busy_ms));
    return true;
}

static bool run_serial(session *self, uint32_t count)
{
    return serial_measure(self, count, 0);
}

static bool run_serial_sampled(session *self, uint32_t count)
{
    return serial_measure(self, count, 1);
}

static const struct workload {
    const char *name;
    bool (*run)(session *self, uint32_t size);
    uint32_t default_size; /* 0 when it takes none. */
    uint32_t largest_size;
    uint32_t streams; /* 0 when that is its size. */
} workloads[] = {
    {"memory", run_memory, 1024, 1 << 20, 1},
    {"arithmetic", run_arithmetic, 0, 0, 1},
    {"prefill", run_prefill, 512, LONGEST_PROMPT, 1},
    {"decode", run_decode, 0, 0, 1},
    {"streams", run_streams, 8, BENCH_MOST_STREAMS, 0},
    {"depth", run_depth, 4096, LONGEST_PROMPT, 1},
    {"shared", run_shared, 1024, LONGEST_PROMPT, SHARING_STREAMS},
    {"shared-depth", run_shared_depth, 8192, LONGEST_PROMPT, SHARING_STREAMS},
    {"pause", run_pause, 2048, LONGEST_PROMPT, 2},
    {"schema", run_schema, 1, BENCH_MOST_STREAMS, 0},
    {"schema-sampled", run_schema_sampled, 1, BENCH_MOST_STREAMS, 0},
    {"adapters", run_adapters, 8, BENCH_MOST_STREAMS, 0},
    {"serial", run_serial, 1, BENCH_MOST_STREAMS, 0},
    {"serial-sampled", run_serial_sampled, 1, BENCH_MOST_STREAMS, 0},
};

/* ---- Plans ---- */

void bench_options_init(bench_options *options)
{
    *options = (bench_options){.runs = 3, .reply_tokens = 64};
}

static bool refuse_name(const char *name, size_t length, baton_error *error)
{
    buffer names = {0};
    for (size_t i = 0; i < COUNT_OF(workloads); i++)
        buffer_printf(&names, "%s%s", i ? "," : "", workloads[i].name);
    error_invalid(error, "workloads", "'%.*s' is not one of %s", (int)length, name,
                  buffer_string(&names));
    buffer_free(&names);
    return false;
}

/* `text` is "name" or "name:size", up to a comma or the end. */
static bool task_parse(bench_task *task, const char *text, baton_error *error)
{
    size_t length = strcspn(text, ","), name_length = strcspn(text, ":,");
    const struct workload *kind = workloads;
    while (strlen(kind->name) != name_length || memcmp(kind->name, text, name_length) != 0) {
        if (++kind == workloads + COUNT_OF(workloads))
            return refuse_name(text, name_length, error);
    }
    unsigned long size = kind->default_size;
    if (name_length < length) {
        const char *digits = text + name_length + 1;
        size =
            digits + strspn(digits, "0123456789") == text + length ? strtoul(digits, NULL, 10) : 0;
        if (kind->default_size == 0)
            return error_invalid(error, "workloads", "%s takes no size", kind->name);
        if (size < 1 || size > kind->largest_size)
            return error_invalid(error, "workloads", "'%.*s' needs a size from 1 to %u",
                                 (int)length, text, kind->largest_size);
    }
    *task = (bench_task){.kind = kind, .size = (uint32_t)size};
    snprintf(task->label, sizeof task->label, size ? "%s:%u" : "%s", kind->name, task->size);
    return true;
}

bool bench_plan_make(bench_plan *plan, const bench_options *options, baton_error *error)
{
    *plan = (bench_plan){.options = *options};
    for (const char *text = options->workloads;; text++) {
        if (plan->task_count == BENCH_MOST_TASKS)
            return error_invalid(error, "workloads", "lists more than %d", BENCH_MOST_TASKS);
        bench_task *task = &plan->tasks[plan->task_count++];
        if (!task_parse(task, text, error))
            return false;
        uint32_t streams = task->kind->streams ? task->kind->streams : task->size;
        plan->most_streams = MAX(plan->most_streams, streams);
        text += strcspn(text, ",");
        if (!*text)
            return true;
    }
}

bool bench_plan_run(const bench_plan *plan, bench_client *client, bench_report *report,
                    baton_error *error)
{
    session self = {
        .plan = plan,
        .client = client,
        .report = report,
        .error = error,
        .prompt = calloc(LONGEST_PROMPT + SHORT_TOKENS, sizeof *self.prompt),
        .next_prompt_id = plan->task_count, /* The ids below are for depths that are reused. */
        .streams = calloc(plan->most_streams, sizeof *self.streams),
    };
    bool ok = ((self.prompt && self.streams) || error_no_memory(error)) && settle(&self);
    for (self.run = 0; ok && self.run < plan->options.runs; self.run++) {
        for (size_t i = 0; ok && i < plan->task_count; i++) {
            self.task = &plan->tasks[i];
            ok = self.task->kind->run(&self, self.task->size) ||
                 error_context(error, "%s", self.task->label);
            streams_drop(&self);
        }
    }
    free(self.prompt);
    free(self.streams);
    return ok && (!report->failed || error_no_memory(error));
}

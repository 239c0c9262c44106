#include "server/api/common/reply_json.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/exp.h"
#include "base/json_writer.h"
#include "base/numeric.h"

void reply_write_event_start(buffer *out, const char *type)
{
    buffer_printf(out, "event: %s\ndata: ", type);
    json_open_object(out, NULL);
    json_write_string(out, "type", type);
}

void reply_write_event_end(buffer *out)
{
    buffer_append_string(out, "}\n\n");
}

typedef struct {
    bool with_ids;
    bool as_chances;
} score_form;

static void open_score(buffer *out, const baton_engine *engine, baton_logprob score,
                       score_form form)
{
    size_t length;
    const char *bytes = baton_token_bytes(engine, score.token, &length);
    json_open_object(out, NULL);
    if (form.with_ids)
        json_write_integer(out, "id", score.token);
    json_write_bytes(out, "token", bytes, length);
    json_write_number(out, form.as_chances ? "prob" : "logprob",
                      form.as_chances ? exp_f32(score.logprob) : score.logprob);
    json_write_byte_values(out, "bytes", bytes, length);
}

static void write_score(buffer *out, const baton_engine *engine, const chat_event *event,
                        score_form form)
{
    open_score(out, engine, event->token, form);
    json_open_array(out, form.as_chances ? "top_probs" : "top_logprobs");
    for (size_t i = 0; i < event->top_count; i++) {
        open_score(out, engine, event->top[i], form);
        json_close_object(out);
    }
    json_close_array(out);
    json_close_object(out);
}

void reply_write_score(buffer *out, const baton_engine *engine, const chat_event *event,
                       bool with_ids)
{
    write_score(out, engine, event, (score_form){.with_ids = with_ids});
}

void reply_write_chance(buffer *out, const baton_engine *engine, const chat_event *event)
{
    write_score(out, engine, event, (score_form){.with_ids = true, .as_chances = true});
}

/* With all its digits, so that a client's own division gives the rate that stands beside it. */
static void write_measure(buffer *out, const char *key, double value)
{
    char text[32];
    int length = snprintf(text, sizeof text, "%.15g", value);
    json_write_raw(out, key, &(buffer){.bytes = text, .length = (size_t)length});
}

static double quotient(double dividend, double divisor)
{
    return divisor > 0 ? dividend / divisor : 0;
}

void reply_write_timings(buffer *out, const chat_event *event)
{
    const baton_usage *usage = &event->usage;
    bool is_done = event->kind == CHAT_EVENT_DONE;
    uint32_t computed =
        (is_done ? usage->prompt_tokens : usage->processed_tokens) - usage->cached_tokens;
    json_open_object(out, "timings");
    json_write_number(out, "queue_ms", usage->queue_ms);
    json_write_number(out, "first_token_ms", usage->first_token_ms);
    json_write_integer(out, "cache_n", usage->cached_tokens);
    json_write_integer(out, "prompt_n", computed);
    write_measure(out, "prompt_ms", usage->prefill_ms);
    write_measure(out, "prompt_per_token_ms", quotient(usage->prefill_ms, computed));
    write_measure(out, "prompt_per_second", quotient(computed * 1e3, usage->prefill_ms));
    json_write_integer(out, "predicted_n", usage->generated_tokens);
    write_measure(out, "predicted_ms", usage->decode_ms);
    write_measure(out, "predicted_per_token_ms", quotient(1e3, event->decode_rate));
    write_measure(out, "predicted_per_second", event->decode_rate);
    json_write_integer(out, "draft_n", (int64_t)usage->accepted_tokens + usage->rejected_tokens);
    json_write_integer(out, "draft_n_accepted", usage->accepted_tokens);
    json_close_object(out);
}

void reply_write_measures(buffer *out, const chat_request *request, const chat_event *event)
{
    if (event->kind == CHAT_EVENT_DONE ||
        (request->shows_timings && event->kind != CHAT_EVENT_CHOICE_START))
        reply_write_timings(out, event);
    if (event->kind != CHAT_EVENT_PROGRESS)
        return;
    json_open_object(out, "prompt_progress");
    json_write_integer(out, "total", event->usage.prompt_tokens);
    json_write_integer(out, "cache", event->usage.cached_tokens);
    json_write_integer(out, "processed", event->usage.processed_tokens);
    json_write_integer(out, "time_ms", (int64_t)event->usage.prefill_ms);
    json_close_object(out);
}

void reply_write_overflow(buffer *out, const chat_request *request)
{
    size_t longest = 0;
    for (size_t i = 0; i < request->prompt_count; i++)
        longest = MAX(longest, request->prompts[i].count);
    if (longest > 0)
        json_write_integer(out, "n_prompt_tokens", (int64_t)longest);
    if (request->model)
        json_write_integer(out, "n_ctx", request->model->info->context);
}

void reply_write_prompt(buffer *out, const chat_request *request, const chat_prompt *prompt)
{
    buffer text = {0};
    for (size_t i = 0; i < prompt->count; i++) {
        size_t length;
        const char *bytes = baton_token_bytes(request->model->engine, prompt->tokens[i], &length);
        buffer_append(&text, bytes, length);
    }
    json_write_bytes(out, "prompt", text.bytes, text.length);
    out->failed |= text.failed;
    buffer_free(&text);
}

void reply_write_input_tokens(buffer *out, const chat_request *request)
{
    json_open_object(out, NULL);
    json_write_string(out, "object", "response.input_tokens");
    json_write_integer(out, "input_tokens", (int64_t)request->prompts[0].count);
    json_close_object(out);
}

void reply_write_call_id(buffer *out, const char *key, const char *prefix, const chat_call *call)
{
    char id[32];
    snprintf(id, sizeof id, "%s%s", prefix, call->id);
    json_write_string(out, key, id);
}

void reply_write_date(buffer *out, const char *key, int64_t date_ns)
{
    time_t seconds = (time_t)(date_ns / SECOND_NS);
    struct tm parts;
    char text[64];
    size_t length = strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
    snprintf(text + length, sizeof text - length, ".%06dZ", (int)(date_ns % SECOND_NS / 1000));
    json_write_string(out, key, text);
}

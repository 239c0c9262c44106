#include "server/spelling.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/exp.h"
#include "base/json_writer.h"

void spell_event_start(buffer *out, const char *type)
{
    buffer_printf(out, "event: %s\ndata: ", type);
    json_open_object(out, NULL);
    json_write_string(out, "type", type);
}

void spell_event_end(buffer *out)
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

void spell_score(buffer *out, const baton_engine *engine, const chat_event *event, bool with_ids)
{
    write_score(out, engine, event, (score_form){.with_ids = with_ids});
}

void spell_chance(buffer *out, const baton_engine *engine, const chat_event *event)
{
    write_score(out, engine, event, (score_form){.with_ids = true, .as_chances = true});
}

void spell_timings(buffer *out, const chat_event *done)
{
    const baton_usage *usage = &done->usage;
    uint32_t computed = usage->prompt_tokens - usage->cached_tokens;
    json_open_object(out, "timings");
    json_write_number(out, "queue_ms", usage->queue_ms);
    json_write_number(out, "first_token_ms", usage->first_token_ms);
    json_write_integer(out, "cache_n", usage->cached_tokens);
    json_write_integer(out, "prompt_n", computed);
    json_write_number(out, "prompt_ms", usage->prefill_ms);
    json_write_number(out, "prompt_per_second",
                      usage->prefill_ms > 0 ? computed * 1e3 / usage->prefill_ms : 0);
    json_write_integer(out, "predicted_n", usage->generated_tokens);
    json_write_number(out, "predicted_ms", usage->decode_ms);
    json_write_number(out, "predicted_per_second", done->decode_rate);
    json_write_integer(out, "draft_n", (int64_t)usage->accepted_tokens + usage->rejected_tokens);
    json_write_integer(out, "draft_n_accepted", usage->accepted_tokens);
    json_close_object(out);
}

void spell_call_id(buffer *out, const char *key, const char *prefix, const chat_call *call)
{
    char id[32];
    snprintf(id, sizeof id, "%s%s", prefix, call->id);
    json_write_string(out, key, id);
}

void spell_date(buffer *out, const char *key, int64_t date_ns)
{
    time_t seconds = (time_t)(date_ns / SECOND_NS);
    struct tm parts;
    char text[64];
    size_t length = strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
    snprintf(text + length, sizeof text - length, ".%06dZ", (int)(date_ns % SECOND_NS / 1000));
    json_write_string(out, key, text);
}

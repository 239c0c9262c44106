/* POST /api/chat and /api/generate. A reply gathers what has not been sent yet; a stream sends it
 * as a line whenever there is some, and a whole reply sends it once. */
#include <string.h>

#include "base/clock.h"
#include "base/json_writer.h"
#include "server/api/common/generation.h"
#include "server/api/common/reply_json.h"
#include "server/api/ollama/ollama.h"

#define MILLISECOND_NS 1e6

typedef struct {
    const exchange *call;
    bool is_chat;
    double started_ms;
    buffer text;
    buffer thinking;
    buffer calls; /* These three hold the items of JSON arrays. */
    buffer scores;
    buffer tokens; /* For `context`: all that were generated, but an end token. */
    baton_finish finish;
} reply;

static void write_list(buffer *out, const char *key, buffer *items)
{
    out->failed |= items->failed;
    if (items->length == 0)
        return;
    json_open_array(out, key);
    json_write_raw(out, NULL, items);
    json_close_array(out);
    buffer_truncate(items, 0);
}

static void write_text(buffer *out, const char *key, buffer *text)
{
    out->failed |= text->failed;
    json_write_bytes(out, key, text->bytes, text->length);
    buffer_truncate(text, 0);
}

/* Leaves the object open. */
static void open_line(reply *self, bool done, buffer *out)
{
    json_open_object(out, NULL);
    json_write_string(out, "model", exchange_model_name(self->call));
    reply_write_date(out, "created_at", clock_date_ns());
    if (self->is_chat) {
        json_open_object(out, "message");
        json_write_string(out, "role", "assistant");
    }
    write_text(out, self->is_chat ? "content" : "response", &self->text);
    if (self->thinking.length > 0 || self->thinking.failed)
        write_text(out, "thinking", &self->thinking);
    write_list(out, "tool_calls", &self->calls);
    if (self->is_chat)
        json_close_object(out);
    write_list(out, "logprobs", &self->scores);
    json_write_bool(out, "done", done);
}

static void close_line(const reply *self, buffer *out)
{
    json_close_object(out);
    buffer_append_string(out, self->call->request.streamed ? "\n" : "");
}

/* With nothing gathered, this is the heartbeat. */
static void write_progress(void *state, buffer *out)
{
    open_line(state, false, out);
    close_line(state, out);
}

static void write_context(const reply *self, buffer *out)
{
    const chat_request *request = &self->call->request;
    baton_token end = request->model->info->eos_token;
    json_open_array(out, "context");
    /* Tokens cannot bring an image back, so its rows are left out. */
    for (size_t i = 0; i < request->prompts[0].count; i++) {
        baton_token token = request->prompts[0].tokens[i];
        if (token != request->model->info->image_token &&
            token != request->model->info->image_marker)
            json_write_integer(out, NULL, token);
    }
    json_write_raw(out, NULL, &self->tokens);
    if (self->finish == BATON_FINISH_END_TOKEN && end >= 0)
        json_write_integer(out, NULL, end);
    json_close_array(out);
}

static void write_duration(buffer *out, const char *key, double duration_ms)
{
    json_write_integer(out, key, (int64_t)(duration_ms * MILLISECOND_NS));
}

static void write_ending(reply *self, const baton_usage *usage, buffer *out)
{
    open_line(self, true, out);
    json_write_string(out, "done_reason", self->finish == BATON_FINISH_LENGTH ? "length" : "stop");
    if (!self->is_chat && !field_is_true(field_member(&self->call->body, "raw")))
        write_context(self, out);
    write_duration(out, "total_duration", clock_ms() - self->started_ms);
    write_duration(out, "load_duration", 0);
    json_write_integer(out, "prompt_eval_count", usage->prompt_tokens);
    json_write_integer(out, "prompt_eval_cached_count", usage->cached_tokens);
    write_duration(out, "prompt_eval_duration", usage->prefill_ms);
    json_write_integer(out, "eval_count", usage->generated_tokens);
    write_duration(out, "eval_duration", usage->decode_ms);
    close_line(self, out);
}

/* In JSON, a line break can only stand between tokens. */
static void append_on_one_line(buffer *out, const char *json, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (json[i] != '\n' && json[i] != '\r')
            buffer_append_byte(out, json[i]);
    }
}

static void gather_call(const chat_event *event, buffer *out)
{
    json_open_object(out, NULL);
    reply_write_call_id(out, "id", "call_", &event->call);
    json_open_object(out, "function");
    json_write_integer(out, "index", (int64_t)event->call.index);
    json_write_string(out, "name", event->call.name);
    json_write_key(out, "arguments", strlen("arguments"));
    append_on_one_line(out, event->text, event->text_length);
    json_close_object(out);
    json_close_object(out);
}

/* True when the event gave the client something to read. */
static bool gather(reply *self, const chat_event *event)
{
    const chat_request *request = &self->call->request;
    switch (event->kind) {
    case CHAT_EVENT_TOKEN:
        if (!self->is_chat && !event->is_end)
            json_write_integer(&self->tokens, NULL, event->token.token);
        if (request->params.logprobs)
            reply_write_score(&self->scores, request->model->engine, event, false);
        return false;
    case CHAT_EVENT_TEXT:
        buffer_append(&self->text, event->text, event->text_length);
        return true;
    case CHAT_EVENT_REASONING:
        buffer_append(&self->thinking, event->text, event->text_length);
        return true;
    case CHAT_EVENT_CALL_ARGUMENTS:
        gather_call(event, &self->calls);
        return true;
    case CHAT_EVENT_CHOICE_END:
        self->finish = event->finish;
        return false;
    default:
        return false;
    }
}

static void write_event(void *state, const chat_event *event, buffer *out)
{
    reply *self = state;
    if (event->kind == CHAT_EVENT_DONE)
        write_ending(self, &event->usage, out);
    else if (gather(self, event) && self->call->request.streamed)
        write_progress(self, out);
}

static void write_stream_error(void *state, buffer *out)
{
    const reply *self = state;
    ollama_write_error(self->call, out);
    buffer_append_byte(out, '\n');
}

static void reply_free(void *state)
{
    reply *self = state;
    buffer_free(&self->text);
    buffer_free(&self->thinking);
    buffer_free(&self->calls);
    buffer_free(&self->scores);
    buffer_free(&self->tokens);
}

static bool answer(exchange *call, bool is_chat)
{
    static const reply_format format = {
        .stream_type = OLLAMA_STREAM,
        .state_bytes = sizeof(reply),
        .write_event = write_event,
        .write_heartbeat = write_progress,
        .write_stream_error = write_stream_error,
        .free_state = reply_free,
    };
    reply first = {.call = call, .is_chat = is_chat, .started_ms = clock_ms()};
    bool unloads = ollama_asks_to_unload(&call->body);
    call->request.streamed = true;
    if (unloads ? !field_bool(field_member(&call->body, "stream"), &call->request.streamed)
                : !(is_chat ? ollama_read_chat : ollama_read_generation)(call))
        return false;
    if (unloads)
        catalog_dismiss(call->entry);
    if (call->request.prompt_count > 0)
        return generation_start(call, &format, &first);
    open_line(&first, true, &call->out);
    json_write_string(&call->out, "done_reason", unloads ? "unload" : "load");
    close_line(&first, &call->out);
    call->stream_type = call->request.streamed ? OLLAMA_STREAM : NULL;
    return true;
}

bool ollama_chat(exchange *call)
{
    return answer(call, true);
}

bool ollama_generate(exchange *call)
{
    return answer(call, false);
}

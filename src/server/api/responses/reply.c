/* POST /v1/responses and /v1/responses/input_tokens. */
#include <stdio.h>
#include <time.h>

#include "base/json_writer.h"
#include "base/numeric.h"
#include "server/api/common/generation.h"
#include "server/api/common/openai_error.h"
#include "server/api/common/reply_items.h"
#include "server/api/common/reply_json.h"
#include "server/api/responses/listing.h"
#include "server/api/responses/responses.h"
#include "server/http/identifier.h"

typedef struct {
    const exchange *call;
    identifier digits; /* The response's id and its items' are made from these. */
    int64_t created;
    int64_t sent_events;
    reply_items gathered;
    buffer scores;  /* Of the tokens whose text has not come yet... */
    bool is_ending; /* ...and now never will, as that of an end token. */
} reply;

/* How a kind of item is spelt. */
typedef struct {
    const char *type;
    const char *id_prefix;
    const char *part_type; /* NULL for a call, which has no parts. */
    const char *text_key;
    const char *delta_event;
    const char *done_event;
} item_shape;

static const item_shape *shape_of(const reply_item *item)
{
    static const item_shape shapes[] = {
        [ITEM_TEXT] = {"message", "msg", "output_text", "text", "response.output_text.delta",
                       "response.output_text.done"},
        [ITEM_REASONING] = {"reasoning", "rs", "reasoning_text", "text",
                            "response.reasoning_text.delta", "response.reasoning_text.done"},
        [ITEM_CALL] = {"function_call", "fc", NULL, "arguments",
                       "response.function_call_arguments.delta",
                       "response.function_call_arguments.done"},
    };
    static const item_shape custom_call = {"custom_tool_call",
                                           "ctc",
                                           NULL,
                                           "input",
                                           "response.custom_tool_call_input.delta",
                                           "response.custom_tool_call_input.done"};
    return item->kind == ITEM_CALL && item->call.free_text ? &custom_call : &shapes[item->kind];
}

/* ---- Items ---- */

/* NULL unless the item is a call of one. */
static const builtin_tool *builtin_of(const reply *self, const reply_item *item)
{
    return item->kind == ITEM_CALL
               ? responses_client_name(&self->call->body, item->call.name).builtin
               : NULL;
}

static void write_item_id(const reply *self, const char *key, const reply_item *item, buffer *out)
{
    const builtin_tool *tool = builtin_of(self, item);
    char id[sizeof self->digits.text + 32];
    snprintf(id, sizeof id, "%s_%s%zx", tool ? tool->id_prefix : shape_of(item)->id_prefix,
             self->digits.text, item->index);
    json_write_string(out, key, id);
}

static void write_text(const reply_item *item, buffer *out)
{
    json_write_bytes(out, shape_of(item)->text_key, item->text.bytes, item->text.length);
}

static void write_scores(const reply_item *item, const buffer *scores, buffer *out)
{
    if (item->kind != ITEM_TEXT)
        return;
    json_open_array(out, "logprobs");
    json_write_raw(out, NULL, scores);
    json_close_array(out);
}

static void write_part(const char *key, const reply_item *item, buffer *out)
{
    json_open_object(out, key);
    json_write_string(out, "type", shape_of(item)->part_type);
    write_text(item, out);
    write_scores(item, &item->scores, out);
    if (item->kind == ITEM_TEXT) {
        json_open_array(out, "annotations");
        json_close_array(out);
    }
    json_close_object(out);
}

static void write_call(const reply *self, const reply_item *item, buffer *out)
{
    responses_name called = responses_client_name(&self->call->body, item->call.name);
    reply_write_call_id(out, "call_id", "call_", &item->call);
    json_write_string(out, "name", called.name);
    if (called.space)
        json_write_string(out, "namespace", called.space);
    write_text(item, out);
}

/* Free it. NULL while they have not come. */
static json_object *arguments_of(const reply_item *item)
{
    json_object *arguments = NULL;
    json_parse(buffer_string(&item->text), item->text.length, &arguments, NULL);
    return arguments;
}

static void write_builtin_call(const builtin_tool *tool, const reply_item *item, buffer *out)
{
    /* A shell's commands have events of their own. */
    json_object *arguments = item->closed || tool != &builtin_shell ? arguments_of(item) : NULL;
    reply_write_call_id(out, "call_id", "call_", &item->call);
    builtin_write_call(tool, arguments, out);
    out->failed |= item->closed && !arguments;
    json_object_put(arguments);
}

/* As it is so far: with no part when it has just opened. */
static void write_item(const reply *self, const char *key, const reply_item *item, buffer *out)
{
    const builtin_tool *tool = builtin_of(self, item);
    json_open_object(out, key);
    write_item_id(self, "id", item, out);
    json_write_string(out, "type", tool ? tool->call_type : shape_of(item)->type);
    json_write_string(out, "status",
                      item->cut      ? "incomplete"
                      : item->closed ? "completed"
                                     : "in_progress");
    if (tool) {
        write_builtin_call(tool, item, out);
    } else if (item->kind == ITEM_CALL) {
        write_call(self, item, out);
    } else {
        json_open_array(out, "content");
        if (item->closed || item->text.length > 0)
            write_part(NULL, item, out);
        json_close_array(out);
    }
    if (item->kind == ITEM_TEXT)
        json_write_string(out, "role", "assistant");
    if (item->kind == ITEM_REASONING) {
        json_open_array(out, "summary");
        json_close_array(out);
    }
    json_close_object(out);
}

/* ---- The response ---- */

static void write_settings(const exchange *call, buffer *out)
{
    static const struct {
        const char *key, *absent;
    } echoed[] = {
        {"instructions", "null"},        {"max_output_tokens", "null"},
        {"max_tool_calls", "null"},      {"metadata", "{}"},
        {"parallel_tool_calls", "true"}, {"prompt_cache_key", "null"},
        {"reasoning", "null"},           {"text", "{\"format\":{\"type\":\"text\"}}"},
        {"tool_choice", "\"auto\""},     {"tools", "[]"},
    };
    for (size_t i = 0; i < COUNT_OF(echoed); i++)
        field_echo(field_member(&call->body, echoed[i].key), echoed[i].absent, out);
    json_write_number(out, "temperature", call->request.params.sampling.temperature);
    json_write_number(out, "top_p", call->request.params.sampling.top_p);
    json_write_null(out, "previous_response_id");
    json_write_bool(out, "store", false);
    json_write_string(out, "truncation", "disabled");
}

static void write_usage(const chat_event *done, buffer *out)
{
    const baton_usage *usage = &done->usage;
    json_open_object(out, "usage");
    json_write_integer(out, "input_tokens", usage->prompt_tokens);
    json_open_object(out, "input_tokens_details");
    json_write_integer(out, "cached_tokens", usage->cached_tokens);
    json_write_integer(out, "cache_write_tokens", 0);
    json_close_object(out);
    json_write_integer(out, "output_tokens", usage->generated_tokens);
    json_open_object(out, "output_tokens_details");
    json_write_integer(out, "reasoning_tokens", done->reasoning_tokens);
    json_close_object(out);
    json_write_integer(out, "total_tokens",
                       (int64_t)usage->prompt_tokens + usage->generated_tokens);
    json_close_object(out);
}

/* Codex reads this code to choose between compacting, waiting and giving up. */
static const char *error_code(const exchange *call)
{
    if (call->error.status == BATON_ERROR_CONTEXT)
        return "context_length_exceeded";
    if (call->status == HTTP_TOO_MANY_REQUESTS)
        return "rate_limit_exceeded";
    return call->status == HTTP_BAD_REQUEST ? "invalid_prompt" : "server_error";
}

static void write_error(const exchange *call, buffer *out)
{
    json_write_string(out, "code", error_code(call));
    json_write_string(out, "message", call->error.message);
}

/* Leaves the object open, for the members that say how it ended. */
static void open_response(const reply *self, const char *key, const char *status, buffer *out)
{
    char id[sizeof self->digits.text + 8];
    snprintf(id, sizeof id, "resp_%s", self->digits.text);
    json_open_object(out, key);
    json_write_string(out, "id", id);
    json_write_string(out, "object", "response");
    json_write_integer(out, "created_at", self->created);
    json_write_string(out, "status", status);
    json_write_string(out, "model", exchange_model_name(self->call));
    json_open_array(out, "output");
    for (size_t i = 0; i < self->gathered.count; i++)
        write_item(self, NULL, &self->gathered.items[i], out);
    json_close_array(out);
    write_settings(self->call, out);
}

static bool is_cut(const reply *self)
{
    return self->gathered.finish == BATON_FINISH_LENGTH && !responses_only_warms(&self->call->body);
}

static void write_ended_response(const reply *self, const char *key, const chat_event *done,
                                 buffer *out)
{
    bool cut = is_cut(self);
    open_response(self, key, cut ? "incomplete" : "completed", out);
    json_write_null(out, "error");
    if (cut) {
        json_open_object(out, "incomplete_details");
        json_write_string(out, "reason", "max_output_tokens");
        json_close_object(out);
    } else {
        json_write_null(out, "incomplete_details");
        json_write_integer(out, "completed_at", time(NULL));
    }
    write_usage(done, out);
    reply_write_timings(out, done);
    json_close_object(out);
}

/* ---- Events ---- */

static bool is_streamed(const reply *self)
{
    return self->call->request.streamed;
}

static void start_event(reply *self, const char *type, buffer *out)
{
    reply_write_event_start(out, type);
    json_write_integer(out, "sequence_number", self->sent_events++);
}

/* `cause` may be NULL. */
static void send_progress(reply *self, const char *type, const chat_event *cause, buffer *out)
{
    start_event(self, type, out);
    if (cause)
        reply_write_measures(out, &self->call->request, cause);
    open_response(self, "response", "in_progress", out);
    json_write_null(out, "error");
    json_write_null(out, "incomplete_details");
    json_write_null(out, "usage");
    json_close_object(out);
    reply_write_event_end(out);
}

/* Codex's idle timer counts events, and not comments. */
static void write_heartbeat(void *state, buffer *out)
{
    reply *self = state;
    if (self->sent_events == 0)
        send_progress(self, "response.created", NULL, out);
    send_progress(self, "response.in_progress", NULL, out);
}

static void send_item(reply *self, const char *type, const reply_item *item, buffer *out)
{
    start_event(self, type, out);
    json_write_integer(out, "output_index", (int64_t)item->index);
    write_item(self, "item", item, out);
    reply_write_event_end(out);
}

static void start_text_event(reply *self, const char *type, const reply_item *item, buffer *out)
{
    start_event(self, type, out);
    write_item_id(self, "item_id", item, out);
    json_write_integer(out, "output_index", (int64_t)item->index);
    if (shape_of(item)->part_type)
        json_write_integer(out, "content_index", 0);
}

static void send_part(reply *self, const char *type, const reply_item *item, buffer *out)
{
    if (!shape_of(item)->part_type)
        return;
    start_text_event(self, type, item, out);
    write_part("part", item, out);
    reply_write_event_end(out);
}

static void send_commands(reply *self, const reply_item *item, buffer *out)
{
    static const struct {
        const char *type, *key;
        bool has_text;
    } steps[] = {
        {"response.shell_call_command.added", "command", false},
        {"response.shell_call_command.delta", "delta", true},
        {"response.shell_call_command.done", "command", true},
    };
    field arguments = {.value = arguments_of(item)};
    field commands = field_member(&arguments, "commands");
    for (size_t i = 0; i < field_length(commands); i++) {
        field command = field_item(&commands, i);
        for (size_t step = 0; step < COUNT_OF(steps); step++) {
            start_event(self, steps[step].type, out);
            json_write_integer(out, "output_index", (int64_t)item->index);
            json_write_integer(out, "command_index", (int64_t)i);
            json_write_bytes(out, steps[step].key, json_object_get_string(command.value),
                             steps[step].has_text ? field_length(command) : 0);
            reply_write_event_end(out);
        }
    }
    json_object_put(arguments.value);
}

/* Such an item has no form without its arguments, so it is not announced before they are whole. */
static void send_builtin_call(reply *self, const reply_item *item, buffer *out)
{
    reply_item opened = *item;
    opened.closed = false;
    send_item(self, "response.output_item.added", &opened, out);
    if (builtin_of(self, item) == &builtin_shell)
        send_commands(self, item, out);
    send_item(self, "response.output_item.done", item, out);
}

static void open_item(void *state, reply_item *item, buffer *out)
{
    if (!is_streamed(state) || builtin_of(state, item))
        return;
    send_item(state, "response.output_item.added", item, out);
    send_part(state, "response.content_part.added", item, out);
}

static void grow_item(void *state, reply_item *item, const chat_event *event, buffer *out)
{
    reply *self = state;
    if (item->kind == ITEM_TEXT)
        json_write_raw(&item->scores, NULL, &self->scores);
    if (is_streamed(self) && !builtin_of(self, item)) {
        start_text_event(self, shape_of(item)->delta_event, item, out);
        json_write_bytes(out, "delta", event->text, event->text_length);
        write_scores(item, &self->scores, out);
        reply_write_measures(out, &self->call->request, event);
        reply_write_event_end(out);
    }
    buffer_truncate(&self->scores, 0);
}

static void close_item(void *state, reply_item *item, buffer *out)
{
    reply *self = state;
    if (item->kind == ITEM_TEXT && self->is_ending)
        json_write_raw(&item->scores, NULL, &self->scores);
    if (!is_streamed(self))
        return;
    if (builtin_of(self, item)) {
        send_builtin_call(self, item, out);
        return;
    }
    start_text_event(self, shape_of(item)->done_event, item, out);
    if (item->kind == ITEM_CALL)
        json_write_string(out, "name",
                          responses_client_name(&self->call->body, item->call.name).name);
    write_text(item, out);
    write_scores(item, &item->scores, out);
    reply_write_event_end(out);
    send_part(self, "response.content_part.done", item, out);
    send_item(self, "response.output_item.done", item, out);
}

static void write_ending(reply *self, const chat_event *done, buffer *out)
{
    if (!is_streamed(self)) {
        write_ended_response(self, NULL, done, out);
        return;
    }
    /* llama-server has only the one last event. The response in it still says that it was cut. */
    bool cut = is_cut(self) && !self->call->is_unversioned;
    start_event(self, cut ? "response.incomplete" : "response.completed", out);
    write_ended_response(self, "response", done, out);
    if (self->call->request.shows_timings)
        reply_write_timings(out, done);
    reply_write_event_end(out);
}

static void write_event(void *state, const chat_event *event, buffer *out)
{
    static const reply_item_listener listener = {open_item, grow_item, close_item};
    reply *self = state;
    const chat_request *request = &self->call->request;
    if (is_streamed(self) && self->sent_events == 0)
        write_heartbeat(self, out);
    self->is_ending = event->kind == CHAT_EVENT_CHOICE_END;
    if (event->kind == CHAT_EVENT_DONE)
        write_ending(self, event, out);
    else if (event->kind == CHAT_EVENT_PROGRESS)
        send_progress(self, "response.in_progress", event, out);
    else if (self->is_ending && responses_only_warms(&self->call->body))
        return; /* It would add an empty message. */
    else if (event->kind == CHAT_EVENT_TOKEN && request->params.logprobs)
        reply_write_score(&self->scores, request->model->engine, event, false);
    else
        reply_items_add(&self->gathered, event, &listener, self, out);
}

/* Codex reads only the first of these events, and the SDKs raise only on the second. */
static void write_stream_error(void *state, buffer *out)
{
    reply *self = state;
    if (self->sent_events == 0)
        send_progress(self, "response.created", NULL, out);
    start_event(self, "response.failed", out);
    open_response(self, "response", "failed", out);
    json_open_object(out, "error");
    write_error(self->call, out);
    json_close_object(out);
    json_close_object(out);
    reply_write_event_end(out);
    start_event(self, "error", out);
    write_error(self->call, out);
    openai_write_error_member(self->call, out);
    reply_write_event_end(out);
}

static void reply_free(void *state)
{
    reply *self = state;
    reply_items_free(&self->gathered);
    buffer_free(&self->scores);
}

bool responses_create(exchange *call)
{
    static const reply_format format = {
        .stream_type = EVENT_STREAM,
        .streams_overflow = true,
        .keeps_stream = true,
        .state_bytes = sizeof(reply),
        .write_event = write_event,
        .write_heartbeat = write_heartbeat,
        .write_stream_error = write_stream_error,
        .free_state = reply_free,
    };
    reply first = {.call = call, .digits = identifier_create(""), .created = time(NULL)};
    return responses_read_request(call) && generation_start(call, &format, &first);
}

bool responses_count_tokens(exchange *call)
{
    if (!responses_read_request(call))
        return false;
    reply_write_input_tokens(&call->out, &call->request);
    return true;
}

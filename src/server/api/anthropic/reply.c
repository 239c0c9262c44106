/* POST /v1/messages and /v1/messages/count_tokens. */
#include "base/base64.h"
#include "base/json_writer.h"
#include "server/api/anthropic/anthropic.h"
#include "server/api/common/conversation/content.h"
#include "server/api/common/generation.h"
#include "server/api/common/reply_items.h"
#include "server/api/common/reply_json.h"
#include "server/http/identifier.h"

/* Nothing checks a signature, but some clients drop thinking that has none from the history. */
#define SIGNATURE "unsigned"

typedef struct {
    const exchange *call;
    identifier id;
    reply_items gathered;
    clearing cleared;
    bool started; /* message_start has been sent. */
} reply;

static const struct {
    const char *type, *delta_type, *delta_key;
} blocks[] = {
    [ITEM_TEXT] = {"text", "text_delta", "text"},
    [ITEM_REASONING] = {"thinking", "thinking_delta", "thinking"},
    [ITEM_CALL] = {"tool_use", "input_json_delta", "partial_json"},
};

static bool is_omitted(const reply *self, const reply_item *item)
{
    field thinking = field_member(&self->call->body, "thinking");
    return item->kind == ITEM_REASONING &&
           field_equals(field_member(&thinking, "display"), "omitted");
}

static void write_signature(const reply *self, const reply_item *item, buffer *out)
{
    buffer text = {0};
    if (item->closed)
        buffer_append_string(&text, is_omitted(self, item) ? OMITTED_THINKING : SIGNATURE);
    if (item->closed && is_omitted(self, item))
        base64_encode(&text, item->text.bytes, item->text.length);
    json_write_bytes(out, "signature", text.bytes, text.length);
    out->failed |= text.failed;
    buffer_free(&text);
}

/* As it is so far: empty when it has just opened. */
static void write_block(const reply *self, const char *key, const reply_item *item, buffer *out)
{
    json_open_object(out, key);
    json_write_string(out, "type", blocks[item->kind].type);
    if (item->kind != ITEM_CALL) {
        json_write_bytes(out, blocks[item->kind].type, item->text.bytes,
                         is_omitted(self, item) ? 0 : item->text.length);
    } else {
        static const buffer nothing = {.bytes = "{}", .length = 2};
        reply_write_call_id(out, "id", "toolu_", &item->call);
        json_write_string(out, "name", item->call.name);
        json_write_raw(out, "input", item->closed ? &item->text : &nothing);
    }
    if (item->kind == ITEM_REASONING)
        write_signature(self, item, out);
    json_close_object(out);
}

static void start_block_event(buffer *out, const char *type, const reply_item *item)
{
    reply_write_event_start(out, type);
    json_write_integer(out, "index", (int64_t)item->index);
}

static void start_delta(buffer *out, const reply_item *item, const char *type)
{
    start_block_event(out, "content_block_delta", item);
    json_open_object(out, "delta");
    json_write_string(out, "type", type);
}

static void end_delta(buffer *out)
{
    json_close_object(out);
    reply_write_event_end(out);
}

static bool is_streamed(const reply *self)
{
    return self->call->request.streamed;
}

static void open_block(void *state, reply_item *item, buffer *out)
{
    if (!is_streamed(state))
        return;
    start_block_event(out, "content_block_start", item);
    write_block(state, "content_block", item, out);
    reply_write_event_end(out);
}

static void grow_block(void *state, reply_item *item, const chat_event *event, buffer *out)
{
    if (!is_streamed(state) || is_omitted(state, item))
        return;
    start_delta(out, item, blocks[item->kind].delta_type);
    json_write_bytes(out, blocks[item->kind].delta_key, event->text, event->text_length);
    end_delta(out);
}

static void close_block(void *state, reply_item *item, buffer *out)
{
    if (!is_streamed(state))
        return;
    if (item->kind == ITEM_REASONING) {
        start_delta(out, item, "signature_delta");
        write_signature(state, item, out);
        end_delta(out);
    }
    start_block_event(out, "content_block_stop", item);
    reply_write_event_end(out);
}

/* Clients add the three input counts up. Until the end, none of the prompt counts as cached. */
static void write_usage(const reply *self, const chat_event *done, buffer *out)
{
    baton_usage usage = {.prompt_tokens = (uint32_t)self->call->request.prompts[0].count};
    if (done)
        usage = done->usage;
    json_open_object(out, "usage");
    json_write_integer(out, "input_tokens", usage.prompt_tokens - usage.cached_tokens);
    json_write_integer(out, "cache_creation_input_tokens", 0);
    json_write_integer(out, "cache_read_input_tokens", usage.cached_tokens);
    json_write_integer(out, "output_tokens", usage.generated_tokens);
    if (done) {
        json_open_object(out, "output_tokens_details");
        json_write_integer(out, "thinking_tokens", done->reasoning_tokens);
        json_close_object(out);
    }
    json_close_object(out);
}

/* A stop of the model's own only marks the end of its turn. */
static bool met_stop_sequence(const reply *self)
{
    const exchange *call = self->call;
    return self->gathered.stop.length > 0 && call->request.params.stops != call->loaded->stops;
}

static const char *stop_reason(const reply *self)
{
    const reply_items *gathered = &self->gathered;
    if (gathered->wants_tools)
        return "tool_use";
    if (gathered->finish == BATON_FINISH_LENGTH)
        return "max_tokens";
    return met_stop_sequence(self) ? "stop_sequence" : "end_turn";
}

static void write_stop(const reply *self, bool ended, buffer *out)
{
    const reply_items *gathered = &self->gathered;
    json_write_string(out, "stop_reason", ended ? stop_reason(self) : NULL);
    if (met_stop_sequence(self) && !gathered->wants_tools)
        json_write_bytes(out, "stop_sequence", gathered->stop.bytes, gathered->stop.length);
    else
        json_write_null(out, "stop_sequence");
}

static void write_edits(const reply *self, buffer *out)
{
    if (self->cleared.tool_uses == 0)
        return;
    json_open_object(out, "context_management");
    json_open_array(out, "applied_edits");
    json_open_object(out, NULL);
    json_write_string(out, "type", "clear_tool_uses_20250919");
    json_write_integer(out, "cleared_tool_uses", (int64_t)self->cleared.tool_uses);
    json_write_integer(out, "cleared_input_tokens", (int64_t)self->cleared.tokens);
    json_close_object(out);
    json_close_array(out);
    json_close_object(out);
}

/* `done` is NULL for the empty message that starts a stream. */
static void write_message(const reply *self, const char *key, const chat_event *done, buffer *out)
{
    json_open_object(out, key);
    json_write_string(out, "id", self->id.text);
    json_write_string(out, "type", "message");
    json_write_string(out, "role", "assistant");
    json_write_string(out, "model", exchange_model_name(self->call));
    json_open_array(out, "content");
    for (size_t i = 0; i < self->gathered.count; i++)
        write_block(self, NULL, &self->gathered.items[i], out);
    json_close_array(out);
    write_stop(self, done != NULL, out);
    write_usage(self, done, out);
    write_edits(self, out);
    json_close_object(out);
}

static void start_stream(reply *self, buffer *out)
{
    if (self->started || !is_streamed(self))
        return;
    self->started = true;
    reply_write_event_start(out, "message_start");
    write_message(self, "message", NULL, out);
    reply_write_event_end(out);
}

static void end_stream(const reply *self, const chat_event *done, buffer *out)
{
    reply_write_event_start(out, "message_delta");
    json_open_object(out, "delta");
    write_stop(self, true, out);
    json_close_object(out);
    write_usage(self, done, out);
    write_edits(self, out);
    reply_write_event_end(out);
    reply_write_event_start(out, "message_stop");
    reply_write_event_end(out);
}

static void write_event(void *state, const chat_event *event, buffer *out)
{
    static const reply_item_listener listener = {open_block, grow_block, close_block};
    reply *self = state;
    start_stream(self, out);
    if (event->kind != CHAT_EVENT_DONE)
        reply_items_add(&self->gathered, event, &listener, self, out);
    else if (is_streamed(self))
        end_stream(self, event, out);
    else
        write_message(self, NULL, event, out);
}

static void write_heartbeat(void *state, buffer *out)
{
    start_stream(state, out);
    reply_write_event_start(out, "ping");
    reply_write_event_end(out);
}

static void write_stream_error(void *state, buffer *out)
{
    const reply *self = state;
    buffer_append_string(out, "event: error\ndata: ");
    anthropic_write_error(self->call, out);
    buffer_append_string(out, "\n\n");
}

static void reply_free(void *state)
{
    reply *self = state;
    reply_items_free(&self->gathered);
}

bool anthropic_messages(exchange *call)
{
    static const reply_format format = {
        .stream_type = EVENT_STREAM,
        .keeps_stream = true,
        .state_bytes = sizeof(reply),
        .write_event = write_event,
        .write_heartbeat = write_heartbeat,
        .write_stream_error = write_stream_error,
        .free_state = reply_free,
    };
    reply first = {.call = call, .id = identifier_create("msg_")};
    return anthropic_read_request(call, &first.cleared) && generation_start(call, &format, &first);
}

bool anthropic_count_tokens(exchange *call)
{
    clearing cleared = {0};
    if (!anthropic_read_request(call, &cleared))
        return false;
    size_t count = call->request.prompts[0].count;
    json_open_object(&call->out, NULL);
    json_write_integer(&call->out, "input_tokens", (int64_t)count);
    if (cleared.tool_uses > 0) {
        json_open_object(&call->out, "context_management");
        json_write_integer(&call->out, "original_input_tokens", (int64_t)(count + cleared.tokens));
        json_close_object(&call->out);
    }
    json_close_object(&call->out);
    return true;
}

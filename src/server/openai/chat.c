/* POST /v1/chat/completions. */
#include "base/json_writer.h"
#include "server/openai/reply.h"
#include "server/spelling.h"

/* Makes an item of what has come of the present call. */
static void gather_call(reply_choice *choice, bool streamed)
{
    buffer *out = &choice->calls;
    if (!choice->call_is_new && choice->arguments.length == 0)
        return;
    json_open_object(out, NULL);
    if (streamed)
        json_write_integer(out, "index", (int64_t)choice->call.index);
    if (choice->call_is_new) {
        json_write_string(out, "id", choice->call.id);
        json_write_string(out, "type", "function");
    }
    json_open_object(out, "function");
    if (choice->call_is_new)
        json_write_string(out, "name", choice->call.name);
    json_write_bytes(out, "arguments", buffer_string(&choice->arguments), choice->arguments.length);
    json_close_object(out);
    json_close_object(out);
    out->failed |= choice->arguments.failed;
    buffer_free(&choice->arguments);
    choice->call_is_new = false;
}

static bool gather(const chat_request *request, const chat_event *event, reply_choice *choice)
{
    switch (event->kind) {
    case CHAT_EVENT_TOKEN:
        if (request->params.logprobs)
            spell_score(&choice->scores[0], request->model->engine, event, false);
        return request->params.logprobs;
    case CHAT_EVENT_REASONING:
        buffer_append(&choice->reasoning, event->text, event->text_length);
        return true;
    case CHAT_EVENT_CALL_START:
        choice->call = event->call;
        choice->call_is_new = true;
        return true;
    case CHAT_EVENT_CALL_ARGUMENTS:
        buffer_append(&choice->arguments, event->text, event->text_length);
        return true;
    case CHAT_EVENT_CALL_END:
        gather_call(choice, request->streamed);
        return false;
    default:
        return event->kind == CHAT_EVENT_CHOICE_START;
    }
}

static void write_message(reply_choice *choice, bool streamed, buffer *out)
{
    gather_call(choice, streamed);
    const buffer *text = &choice->text, *reasoning = &choice->reasoning, *calls = &choice->calls;
    bool says_else = calls->length > 0 || reasoning->length > 0 || choice->finish_reason;
    json_open_object(out, streamed ? "delta" : "message");
    if (!choice->started)
        json_write_string(out, "role", "assistant");
    if (!streamed && calls->length > 0 && text->length == 0)
        json_write_null(out, "content");
    else if (!choice->started || text->length > 0 || !says_else)
        json_write_bytes(out, "content", text->bytes, text->length);
    /* Clients differ in which name they read. */
    if (reasoning->length > 0) {
        json_write_bytes(out, "reasoning_content", reasoning->bytes, reasoning->length);
        json_write_bytes(out, "reasoning", reasoning->bytes, reasoning->length);
    }
    if (calls->length > 0) {
        json_open_array(out, "tool_calls");
        json_write_raw(out, NULL, calls);
        json_close_array(out);
    }
    json_close_object(out);
    out->failed |= reasoning->failed || calls->failed;
}

bool openai_chat(exchange *call)
{
    static const reply_shape shape = {
        .id_prefix = "chatcmpl-",
        .object = "chat.completion",
        .chunk_object = "chat.completion.chunk",
        .gather = gather,
        .write_text = write_message,
        .score_keys = {"content"},
        .has_one_prompt = true,
    };
    openai_options options;
    return openai_read_chat(call, &options) && reply_start(call, &shape, &options);
}

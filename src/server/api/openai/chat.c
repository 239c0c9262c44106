/* POST /v1/chat/completions, and llama-server's /v1/chat/completions/input_tokens. */
#include "base/json_writer.h"
#include "server/api/common/reply_json.h"
#include "server/api/openai/reply.h"

/* A call's arguments come in one event, or in none if they are an empty text. */
static bool gather_call(const chat_event *event, bool streamed, reply_choice *choice)
{
    const char *type = event->call.free_text ? "custom" : "function";
    buffer *out = &choice->calls;
    if (choice->call_count > event->call.index)
        return false;
    choice->call_count++;
    json_open_object(out, NULL);
    if (!choice->older_calls) {
        if (streamed)
            json_write_integer(out, "index", (int64_t)event->call.index);
        json_write_string(out, "id", event->call.id);
        json_write_string(out, "type", type);
        json_open_object(out, type);
    }
    json_write_string(out, "name", event->call.name);
    json_write_bytes(out, event->call.free_text ? "input" : "arguments",
                     event->text ? event->text : "", event->text_length);
    if (!choice->older_calls)
        json_close_object(out);
    json_close_object(out);
    return true;
}

static bool gather(const chat_request *request, const chat_event *event, reply_choice *choice)
{
    switch (event->kind) {
    case CHAT_EVENT_TOKEN:
        if (request->params.logprobs)
            reply_write_score(&choice->scores[0], request->model->engine, event, false);
        return request->params.logprobs;
    case CHAT_EVENT_REASONING:
        buffer_append(&choice->reasoning, event->text, event->text_length);
        return true;
    case CHAT_EVENT_CALL_ARGUMENTS:
    case CHAT_EVENT_CALL_END:
        return gather_call(event, request->streamed, choice);
    default:
        return event->kind == CHAT_EVENT_CHOICE_START;
    }
}

static void write_message(reply_choice *choice, bool streamed, buffer *out)
{
    const buffer *text = &choice->text, *reasoning = &choice->reasoning, *calls = &choice->calls;
    /* A reply with neither text nor calls has an empty text, streamed or not. */
    bool ends_silent = choice->finish_reason && !choice->has_spoken && calls->length == 0;
    json_open_object(out, streamed ? "delta" : "message");
    if (!choice->started)
        json_write_string(out, "role", "assistant");
    if (text->length > 0 || ends_silent)
        json_write_bytes(out, "content", text->bytes, text->length);
    else if (!streamed || !choice->started)
        json_write_null(out, "content");
    /* Clients differ in which name they read. */
    if (reasoning->length > 0) {
        json_write_bytes(out, "reasoning_content", reasoning->bytes, reasoning->length);
        json_write_bytes(out, "reasoning", reasoning->bytes, reasoning->length);
    }
    if (calls->length > 0 && choice->older_calls) {
        json_write_raw(out, "function_call", calls);
    } else if (calls->length > 0) {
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
    if (!openai_read_chat(call, &options))
        return false;
    options.verbose = call->options->verbose;
    return field_bool(field_member(&call->body, "verbose"), &options.verbose) &&
           reply_start(call, &shape, &options);
}

bool openai_count_tokens(exchange *call)
{
    if (!openai_read_conversation(call))
        return false;
    reply_write_input_tokens(&call->out, &call->request);
    return true;
}

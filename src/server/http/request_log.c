#include "server/http/request_log.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/json_writer.h"
#include "base/log.h"

#define ID_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-.:"

void request_label_init(request_label *label, const char *method, const char *path,
                        const char *offered_id)
{
    snprintf(label->method, sizeof label->method, "%s", method);
    snprintf(label->path, sizeof label->path, "%s", path);
    size_t length = offered_id ? strspn(offered_id, ID_CHARACTERS) : 0;
    if (length > 0 && length < sizeof label->id.text && !offered_id[length])
        memcpy(label->id.text, offered_id, length + 1);
    else
        label->id = identifier_create("req_");
}

static void write_usage(buffer *out, const baton_usage *usage)
{
    json_write_integer(out, "prompt_tokens", usage->prompt_tokens);
    json_write_integer(out, "cached_tokens", usage->cached_tokens);
    json_write_integer(out, "generated_tokens", usage->generated_tokens);
    json_write_integer(out, "accepted_tokens", usage->accepted_tokens);
    json_write_integer(out, "rejected_tokens", usage->rejected_tokens);
    json_write_number(out, "queue_ms", usage->queue_ms);
    json_write_number(out, "prefill_ms", usage->prefill_ms);
    json_write_number(out, "decode_ms", usage->decode_ms);
}

void request_log(const request_label *label, const exchange *call, unsigned status)
{
    bool routine = status == HTTP_NO_CONTENT || (status == HTTP_OK && call->routine);
    log_level level = status == HTTP_SERVER_ERROR ? LOG_ERROR : routine ? LOG_DEBUG : LOG_INFO;
    const char *summary = status == HTTP_CLIENT_LEFT ? "the client left" : call->summary;
    double duration_ms = clock_ms() - call->received_ms;
    buffer message = {0}, details = {0};
    buffer_printf(&message, "%s %s %u in %.0f ms%s%s", label->method, label->path, status,
                  duration_ms, summary[0] ? ": " : "", summary);
    json_open_object(&details, NULL);
    json_write_string(&details, "method", label->method);
    json_write_string(&details, "path", label->path);
    json_write_integer(&details, "status", status);
    json_write_number(&details, "duration_ms", duration_ms);
    if (call->entry)
        json_write_string(&details, "model", exchange_model_name(call));
    if (call->usage.prompt_tokens > 0)
        write_usage(&details, &call->usage);
    json_close_object(&details);
    log_record(level, buffer_string(&message), &details);
    buffer_free(&message);
    buffer_free(&details);
}

void request_log_prompts(const exchange *call)
{
    for (size_t i = 0; call->options->log_prompts && i < call->request.prompt_count; i++) {
        const chat_prompt *prompt = &call->request.prompts[i];
        buffer message = {0};
        buffer_append_string(&message, "prompt: ");
        json_write_bytes(&message, NULL, prompt->text, prompt->text_length);
        log_record(LOG_INFO, buffer_string(&message), NULL);
        buffer_free(&message);
    }
}

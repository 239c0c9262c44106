#include <stdio.h>

#include "base/json_writer.h"
#include "base/numeric.h"
#include "server/api/anthropic/anthropic.h"

static const char *type_for(unsigned status)
{
    switch (status) {
    case HTTP_BAD_REQUEST:
    case HTTP_METHOD_NOT_ALLOWED:
        return "invalid_request_error";
    case HTTP_UNAUTHORIZED:
        return "authentication_error";
    case HTTP_FORBIDDEN:
        return "permission_error";
    case HTTP_NOT_FOUND:
        return "not_found_error";
    case HTTP_CONTENT_TOO_LARGE:
        return "request_too_large";
    case HTTP_TOO_MANY_REQUESTS:
        return "rate_limit_error";
    case HTTP_UNAVAILABLE:
        return "overloaded_error";
    default:
        return "api_error";
    }
}

/* Claude Code compacts its conversation when it reads these words. A prompt that fills the context
 * exactly is one token too long, since it leaves no room for a reply. */
static void write_overflow(const chat_request *request, buffer *out)
{
    char message[96];
    size_t count = request->prompts[0].count;
    snprintf(message, sizeof message, "prompt is too long: %zu tokens > %zu maximum", count,
             MIN(request->model->info->context, count - 1));
    json_write_string(out, "message", message);
}

void anthropic_write_error(const exchange *call, buffer *out)
{
    json_open_object(out, NULL);
    json_write_string(out, "type", "error");
    json_open_object(out, "error");
    json_write_string(out, "type", type_for(call->status));
    if (call->error.status == BATON_ERROR_CONTEXT && call->request.prompt_count > 0)
        write_overflow(&call->request, out);
    else
        json_write_string(out, "message", call->error.message);
    /* On this code, the SDK's tool runner goes back to sending the whole history. */
    if (strcmp(call->error.field, "thread") == 0) {
        json_open_object(out, "details");
        json_write_string(out, "error_code", "thread_unsupported_request");
        json_close_object(out);
    }
    json_close_object(out);
    json_close_object(out);
}

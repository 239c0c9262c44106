#include "base/json_writer.h"
#include "server/api/common/reply_json.h"
#include "server/api/llama/llama.h"

static const char *type_for(const exchange *call)
{
    if (call->error.status == BATON_ERROR_CONTEXT)
        return "exceed_context_size_error";
    if (call->error.status == BATON_ERROR_UNSUPPORTED)
        return "not_supported_error";
    if (call->status == HTTP_UNAUTHORIZED)
        return "authentication_error";
    if (call->status == HTTP_UNAVAILABLE || call->status == HTTP_TOO_MANY_REQUESTS)
        return "unavailable_error";
    return call->status < HTTP_SERVER_ERROR ? "invalid_request_error" : "server_error";
}

void llama_write_error(const exchange *call, buffer *out)
{
    json_open_object(out, NULL);
    json_open_object(out, "error");
    json_write_integer(out, "code", call->status);
    json_write_string(out, "message", call->error.message);
    json_write_string(out, "type", type_for(call));
    if (call->error.status == BATON_ERROR_CONTEXT)
        reply_write_overflow(out, &call->request);
    json_close_object(out);
    json_close_object(out);
}

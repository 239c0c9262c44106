#include "server/api/common/openai_error.h"

#include "base/json_writer.h"
#include "base/numeric.h"
#include "server/api/common/reply_json.h"

void openai_write_error_member(const exchange *call, buffer *out)
{
    static const struct {
        unsigned status;
        const char *type, *code;
    } kinds[] = {
        {HTTP_BAD_REQUEST, "invalid_request_error", NULL},
        {HTTP_UNAUTHORIZED, "invalid_request_error", "invalid_api_key"},
        {HTTP_FORBIDDEN, "invalid_request_error", "forbidden"},
        {HTTP_NOT_FOUND, "invalid_request_error", "not_found"},
        {HTTP_METHOD_NOT_ALLOWED, "invalid_request_error", "method_not_allowed"},
        {HTTP_CONTENT_TOO_LARGE, "invalid_request_error", "request_too_large"},
        {HTTP_TOO_MANY_REQUESTS, "rate_limit_error", "rate_limit_exceeded"},
        {HTTP_UNAVAILABLE, "server_error", "unavailable"},
        {HTTP_SERVER_ERROR, "server_error", NULL},
    };
    size_t kind = 0;
    while (kind + 1 < COUNT_OF(kinds) && kinds[kind].status != call->status)
        kind++;
    const baton_error *error = &call->error;
    bool overflow = error->status == BATON_ERROR_CONTEXT;
    json_open_object(out, "error");
    json_write_string(out, "message", error->message);
    json_write_string(out, "type",
                      overflow && call->is_unversioned ? "exceed_context_size_error"
                                                       : kinds[kind].type);
    json_write_string(out, "param", error->field[0] ? error->field : NULL);
    json_write_string(out, "code", overflow ? "context_length_exceeded" : kinds[kind].code);
    if (overflow)
        reply_write_overflow(out, &call->request);
    json_close_object(out);
}

void openai_write_error(const exchange *call, buffer *out)
{
    json_open_object(out, NULL);
    openai_write_error_member(call, out);
    json_close_object(out);
}

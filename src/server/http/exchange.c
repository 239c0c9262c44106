#include "server/http/exchange.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/os/socket.h"

bool exchange_allows(void *context, uint64_t more_bytes, baton_error *error)
{
    exchange *call = context;
    if (socket_has_hung_up(call->socket))
        return error_set(error, BATON_ERROR_UNAVAILABLE, "the client has left");
    if (catalog_is_draining(call->models))
        return error_shutting_down(error);
    call->kept_bytes += more_bytes;
    return reservation_resize(&call->memory, call->kept_bytes + call->work_bytes, error);
}

bool exchange_expect_reply(exchange *call, uint64_t bytes)
{
    uint32_t limit_mib = call->options->request_memory_mib;
    if (bytes >> 20 > limit_mib)
        return error_invalid(&call->error, NULL,
                             "the reply would take about %" PRIu64 " MiB, and requests may hold %u "
                             "(--request-memory-mib); ask for fewer inputs, choices or logprobs",
                             bytes >> 20, limit_mib);
    return exchange_allows(call, bytes, &call->error);
}

void exchange_end_work(exchange *call)
{
    if (call->loaded)
        catalog_release(call->entry, !call->only_looks);
    call->loaded = NULL;
    chat_request_free(&call->request);
    call->request = (chat_request){0};
    json_object_put(call->body.value);
    call->body.value = NULL;
    buffer_free(&call->form);
    reservation_set(&call->memory, call->out.length);
}

static unsigned status_for(baton_status status)
{
    switch (status) {
    case BATON_ERROR_INVALID:
    case BATON_ERROR_CONTEXT:
    case BATON_ERROR_UNSUPPORTED:
        return HTTP_BAD_REQUEST;
    case BATON_ERROR_BUSY:
        return HTTP_TOO_MANY_REQUESTS;
    case BATON_ERROR_UNAVAILABLE:
        return HTTP_UNAVAILABLE;
    default:
        return HTTP_SERVER_ERROR;
    }
}

void exchange_note_failure(exchange *call)
{
    const baton_error *error = &call->error;
    if (call->status == HTTP_OK)
        call->status = status_for(error->status);
    /* A 400's message may quote the request. */
    if (call->status != HTTP_BAD_REQUEST || error->status == BATON_ERROR_CONTEXT)
        snprintf(call->summary, sizeof call->summary, "%.250s", error->message);
    else
        snprintf(call->summary, sizeof call->summary, "refused %s",
                 error->field[0] ? error->field : "the body");
}

void exchange_refuse(exchange *call)
{
    exchange_note_failure(call);
    buffer_free(&call->out);
    call->write_error(call, &call->out);
}

void exchange_free(exchange *call)
{
    buffer_free(&call->out);
    exchange_end_work(call);
}

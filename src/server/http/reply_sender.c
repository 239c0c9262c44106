#include "server/http/reply_sender.h"

#include <math.h>

#include "base/clock.h"

struct relay {
    const relay_source *source;
    void *work;
    bool begun; /* The status has been settled as 200. */
};

static void fail(exchange *call)
{
    const struct relay *relay = call->relay;
    exchange_note_failure(call);
    if (relay->begun && call->request.streamed)
        relay->source->write_stream_error(relay->work);
    else if (relay->begun)
        call->write_error(call, &call->out);
    relay_end(call);
}

static void take_step(exchange *call, double deadline_ms)
{
    struct relay *relay = call->relay;
    relay_progress progress = relay->source->await(relay->work, deadline_ms);
    if (call->out.failed) {
        buffer_free(&call->out);
        (void)error_no_memory(&call->error);
        progress = RELAY_FAILED;
    }
    if (progress == RELAY_CLIENT_LEFT)
        call->status = HTTP_CLIENT_LEFT;
    if (progress == RELAY_UNDER_WAY)
        relay->begun |= call->request.streamed;
    else if (progress == RELAY_FAILED)
        fail(call);
    else if (progress != RELAY_WAITING)
        relay_end(call);
}

/* Goes on until the client has something new to hear. */
static void advance(exchange *call, double heartbeat_due_ms)
{
    struct relay *relay = call->relay;
    bool had_begun = relay->begun;
    double deadline_ms = call->options->heartbeat_s > 0 ? heartbeat_due_ms : INFINITY;
    while (call->relay && call->out.length == 0 && relay->begun == had_begun) {
        take_step(call, deadline_ms);
        if (call->relay && call->out.length == 0 && clock_ms() >= deadline_ms) {
            relay->begun = true;
            if (call->request.streamed)
                relay->source->write_heartbeat(relay->work);
            else
                buffer_append_byte(&call->out, ' ');
            return;
        }
    }
}

bool relay_start(exchange *call, const relay_source *source, void *work)
{
    call->relay = arena_alloc(&call->request.memory, 1, sizeof *call->relay);
    if (!call->relay) {
        source->close(work);
        return error_no_memory(&call->error);
    }
    *call->relay = (struct relay){.source = source, .work = work};
    call->work_bytes = 0; /* The prompts have been made. */
    call->kept_bytes += call->request.memory.used_bytes;
    claim_set(&call->memory, call->kept_bytes);
    /* The client has also been waiting while its model was loaded and its prompt was made. */
    advance(call, call->received_ms + call->options->header_wait_s * 1e3);
    return call->status == HTTP_OK || call->status == HTTP_CLIENT_LEFT;
}

void relay_continue(exchange *call)
{
    advance(call, clock_ms() + call->options->heartbeat_s * 1e3);
}

void relay_end(exchange *call)
{
    if (!call->relay)
        return;
    call->relay->source->close(call->relay->work);
    call->relay = NULL;
}

#include "server/http/reply_sender.h"

#include <math.h>

#include "base/clock.h"

struct reply_sender {
    const reply_source *source;
    void *work;
    bool begun; /* The status has been settled as 200. */
};

static void fail(exchange *call)
{
    const struct reply_sender *reply_sender = call->replying;
    exchange_note_failure(call);
    if (reply_sender->begun && call->request.streamed)
        reply_sender->source->write_stream_error(reply_sender->work);
    else if (reply_sender->begun)
        call->write_error(call, &call->out);
    reply_sender_end(call);
}

static void take_step(exchange *call, double deadline_ms)
{
    struct reply_sender *reply_sender = call->replying;
    reply_progress progress = reply_sender->source->await(reply_sender->work, deadline_ms);
    if (call->out.failed) {
        buffer_free(&call->out);
        (void)error_no_memory(&call->error);
        progress = REPLY_FAILED;
    }
    if (progress == REPLY_CLIENT_LEFT)
        call->status = HTTP_CLIENT_LEFT;
    if (progress == REPLY_UNDER_WAY)
        reply_sender->begun |= call->request.streamed;
    else if (progress == REPLY_FAILED)
        fail(call);
    else if (progress != REPLY_WAITING)
        reply_sender_end(call);
}

/* Goes on until the client has something new to hear. */
static void advance(exchange *call, double heartbeat_due_ms)
{
    struct reply_sender *reply_sender = call->replying;
    bool had_begun = reply_sender->begun;
    double deadline_ms = call->options->heartbeat_s > 0 ? heartbeat_due_ms : INFINITY;
    while (call->replying && call->out.length == 0 && reply_sender->begun == had_begun) {
        take_step(call, deadline_ms);
        if (call->replying && call->out.length == 0 && clock_ms() >= deadline_ms) {
            reply_sender->begun = true;
            if (call->request.streamed || call->content_type)
                reply_sender->source->write_heartbeat(reply_sender->work);
            else
                buffer_append_byte(&call->out, ' ');
            return;
        }
    }
}

bool reply_sender_start(exchange *call, const reply_source *source, void *work)
{
    call->replying = arena_alloc(&call->request.memory, 1, sizeof *call->replying);
    if (!call->replying) {
        source->close(work);
        return error_no_memory(&call->error);
    }
    *call->replying = (struct reply_sender){.source = source, .work = work};
    call->work_bytes = 0; /* The prompts have been made. */
    call->kept_bytes += call->request.memory.used_bytes;
    reservation_set(&call->memory, call->kept_bytes);
    /* The client has also been waiting while its model was loaded and its prompt was made. */
    advance(call, call->received_ms + call->options->header_wait_s * 1e3);
    return call->status == HTTP_OK || call->status == HTTP_CLIENT_LEFT;
}

void reply_sender_continue(exchange *call)
{
    advance(call, clock_ms() + call->options->heartbeat_s * 1e3);
}

void reply_sender_end(exchange *call)
{
    if (!call->replying)
        return;
    call->replying->source->close(call->replying->work);
    call->replying = NULL;
}

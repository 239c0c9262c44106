/* Runs a chat_request, and gives its events. It ends exactly once, and belongs to one thread. */
#pragma once

#include "chat/reply/event.h"
#include "chat/request.h"

typedef struct chat_stream chat_stream;

typedef enum {
    CHAT_WAIT_EVENT,
    CHAT_WAIT_TIMEOUT,
    CHAT_WAIT_HANG_UP,
} chat_wait;

/* `request` must outlive the stream. */
chat_stream *chat_stream_open(const chat_request *request, baton_error *error);
/* Waits until `deadline_ms` (on clock_ms; may be INFINITY) for an event, which is valid until the
 * next call. Returns at once if the peer of the socket `client` hangs up; -1 watches none.
 * Do not call it after the stream's last event. */
chat_wait chat_stream_next(chat_stream *stream, int client, double deadline_ms, chat_event *event);
/* Cancels whatever is still running. Takes NULL. */
void chat_stream_close(chat_stream *stream);

/* Runs a request that generates, and has a protocol's adapter spell its events for reply_sender.h.
 */
#pragma once

#include "chat/stream.h"
#include "server/http/exchange.h"

#define EVENT_STREAM "text/event-stream"

/* How a protocol spells a reply. `state` is the adapter's own. */
typedef struct {
    const char *stream_type;
    bool streams_overflow; /* A prompt that is too long is an error inside a stream, not a 400. */
    bool keeps_stream;     /* It holds on to what it has streamed. */
    size_t state_bytes;
    size_t choice_bytes; /* Zeroed, after the state, for each choice of each prompt. */
    /* Gets every event but FAILED, and appends whatever should be sent now. */
    void (*write_event)(void *state, const chat_event *event, buffer *out);
    /* These two are for streams, and either may come before the first event. */
    void (*write_heartbeat)(void *state, buffer *out);
    void (*write_stream_error)(void *state, buffer *out); /* Of the exchange's error. */
    void (*free_state)(void *state);
} reply_format;

/* Runs the exchange's request as reply_sender_start does. The state starts as a copy of
 * `first_state`, which must own nothing. */
bool generation_start(exchange *call, const reply_format *format, const void *first_state);

/* A heartbeat for an event stream whose protocol has none of its own. */
void generation_write_comment(void *state, buffer *out);

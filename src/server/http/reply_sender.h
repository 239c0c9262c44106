/* Carries a reply that takes time to its HTTP client.
 *
 * A status cannot be taken back, so it is held for as long as possible: until admission for a
 * streamed reply, and until the end for a whole one. Only a client that might give up first gets
 * an early 200, and then heartbeats. The sender belongs to its exchange. */
#pragma once

#include "server/http/exchange.h"

typedef enum {
    REPLY_WAITING,
    REPLY_UNDER_WAY, /* The work was admitted, so a stream's headers may go. */
    REPLY_DONE,
    REPLY_FAILED, /* The exchange's error says why. */
    REPLY_CLIENT_LEFT,
} reply_progress;

/* The work that a reply comes from. `work` is its own state. */
typedef struct {
    /* Waits for one event, for the client to hang up, or for the deadline, which is on clock_ms
     * and may be INFINITY. Appends to the exchange's `out` whatever should be sent now. */
    reply_progress (*await)(void *work, double deadline_ms);
    /* These two are for streams, and the first also for a whole reply that is not JSON. Either may
     * come before the first event. */
    void (*write_heartbeat)(void *work);
    void (*write_stream_error)(void *work); /* Of the exchange's error. */
    void (*close)(void *work);              /* Cancels what is still running. */
} reply_source;

/* Waits until the status is settled; the result is a handler's. It takes over `work` in every
 * case. `call->replying` stays set if more of the reply is to come. */
bool reply_sender_start(exchange *call, const reply_source *source, void *work);
/* Waits until there is more in `call->out`, or the reply has ended and `call->replying` is NULL.
 * If the reply ends badly, `call->status` says how, though the client has had its 200. */
void reply_sender_continue(exchange *call);
/* Cancels the work, if there is any. */
void reply_sender_end(exchange *call);

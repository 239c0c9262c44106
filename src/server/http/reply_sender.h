/* Carries a reply that takes time to its HTTP client.
 *
 * A status cannot be taken back, so it is held for as long as possible: until admission for a
 * streamed reply, and until the end for a whole one. Only a client that might give up first gets
 * an early 200, and then heartbeats. The relay belongs to its exchange. */
#pragma once

#include "server/http/exchange.h"

typedef enum {
    RELAY_WAITING,
    RELAY_UNDER_WAY, /* The work was admitted, so a stream's headers may go. */
    RELAY_DONE,
    RELAY_FAILED, /* The exchange's error says why. */
    RELAY_CLIENT_LEFT,
} relay_progress;

/* The work that a reply comes from. `work` is its own state. */
typedef struct {
    /* Waits for one event, for the client to hang up, or for the deadline, which is on clock_ms
     * and may be INFINITY. Appends to the exchange's `out` whatever should be sent now. */
    relay_progress (*await)(void *work, double deadline_ms);
    /* These two are only for streams, and either may come before the first event. */
    void (*write_heartbeat)(void *work);
    void (*write_stream_error)(void *work); /* Of the exchange's error. */
    void (*close)(void *work);              /* Cancels what is still running. */
} relay_source;

/* Waits until the status is settled; the result is a handler's. It takes over `work` in every
 * case. `call->relay` stays set if more of the reply is to come. */
bool relay_start(exchange *call, const relay_source *source, void *work);
/* Waits until there is more in `call->out`, or the reply has ended and `call->relay` is NULL.
 * If the reply ends badly, `call->status` says how, though the client has had its 200. */
void relay_continue(exchange *call);
/* Cancels the work, if there is any. */
void relay_end(exchange *call);

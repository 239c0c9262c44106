/* The thread that accepts connections for libmicrohttpd, which would spin when descriptors run out.
 * With no room for another connection, it closes idle ones, and new ones wait in the backlog. */
#pragma once

#include "base/os/wakeup.h"
#include "server/http/connection.h"
#include "server/http/listener.h"

/* Start from {0}, and set all but the last three. */
typedef struct {
    const listener *entrances;
    size_t entrance_count;
    struct MHD_Daemon *daemon;
    connection_context *context;
    unsigned most_connections;
    wakeup stopping;
    pthread_t thread;
    bool started;
} acceptor;

bool acceptor_start(acceptor *self, baton_error *error);
/* Safe whether or not it has started. */
void acceptor_stop(acceptor *self);

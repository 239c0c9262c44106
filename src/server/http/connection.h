/* libmicrohttpd's callbacks: they gather a request, have the router answer it, send the reply and
 * log it. Each connection has a thread, so they may block. */
#pragma once

#include <microhttpd.h>
#include <stdatomic.h>

#include "base/os/condition.h"
#include "server/http/access.h"
#include "server/http/router.h"
#include "server/http/watchdog.h"

/* The server's, shared by all connections. It is each callback's first argument. */
typedef struct {
    server_options options;
    const http_router *router;
    watchdog *dog;
    access_rules access;
    bool secure; /* It speaks TLS. */
    catalog *_Atomic models;
    topology_notice starting;
    http_totals totals;
    struct slot_store *slots;
    pthread_mutex_t lock;
    pthread_cond_t all_sent;
    size_t replies_in_flight; /* Under the lock. */
} connection_context;

void connection_changed(void *context, struct MHD_Connection *connection, void **timer,
                        enum MHD_ConnectionNotificationCode change);
void *connection_request_began(void *context, const char *url, struct MHD_Connection *connection);
enum MHD_Result connection_receive(void *context, struct MHD_Connection *connection,
                                   const char *path, const char *method, const char *version,
                                   const char *bytes, size_t *length, void **state);
void connection_request_ended(void *context, struct MHD_Connection *connection, void **state,
                              enum MHD_RequestTerminationCode how);

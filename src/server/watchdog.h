/* Drops connections whose client has gone quiet. A connection's timer runs only while the server
 * is waiting on the client, never while the client is waiting on the model; libmicrohttpd's own
 * timer cannot tell the two apart. Thread-safe. */
#pragma once

#include "base/error.h"

typedef struct watchdog watchdog;
typedef struct watch watch;

watchdog *watchdog_start(double timeout_s, baton_error *error);
/* Remove every watch first. Takes NULL. */
void watchdog_stop(watchdog *dog);

/* Starts the socket's timer. The socket must stay open until the watch is removed.
 * NULL when out of memory. */
watch *watchdog_add(watchdog *dog, int socket);
void watchdog_remove(watch *timer);
void watch_restart(watch *timer);
void watch_suspend(watch *timer);

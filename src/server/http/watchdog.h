/* Drops connections whose client has gone quiet. A connection's timer runs only while the server
 * is waiting on the client, never while the client is waiting on the model; libmicrohttpd's own
 * timer cannot tell the two apart. Thread-safe. */
#pragma once

#include "base/error.h"

typedef struct watchdog watchdog;
typedef struct watch watch;

/* No timer may be set to less than `shortest_s`, unless that leaves it running longer. */
watchdog *watchdog_start(double shortest_s, baton_error *error);
/* Remove every watch first. Takes NULL. */
void watchdog_stop(watchdog *dog);

/* The socket must stay open until the watch is removed. NULL when out of memory. */
watch *watchdog_add(watchdog *dog, int socket);
void watchdog_remove(watch *timer);
/* At the deadline, on clock_ms, the socket gets the static text `farewell`, if any, and is shut. */
void watch_set(watch *timer, double deadline_ms, const char *farewell);
void watch_suspend(watch *timer);
/* The same as watch_set, between requests. */
void watch_idle(watch *timer, double deadline_ms);
/* Makes room, by dropping the connections that have been between requests for this long. */
void watchdog_drop_idle(watchdog *dog, double idle_ms);

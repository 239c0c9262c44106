/* Lines of JSON to and from a process that listens on a Unix socket. Every call waits for as long
 * as it takes, unless it is interrupted. One thread at a time, apart from that. */
#pragma once

#include <sys/un.h>

#include "base/buffer.h"
#include "base/json_reader.h"
#include "base/os/wakeup.h"

typedef struct {
    struct sockaddr_un address;
    int socket; /* -1 when it is not connected. */
    wakeup interrupted;
    buffer out; /* The caller writes a message here. */
    buffer in;
} plugin_link;

/* Close it whether or not this succeeds. It does not connect. */
bool plugin_link_open(plugin_link *link, const char *path, baton_error *error);
void plugin_link_close(plugin_link *link);

bool plugin_link_connect(plugin_link *link, baton_error *error);
void plugin_link_hang_up(plugin_link *link);
/* Connected, and the other end has neither left nor said anything unasked. */
bool plugin_link_is_sound(const plugin_link *link);
/* Sends `out` as a line, and empties it. */
bool plugin_link_send(plugin_link *link, baton_error *error);
/* The next line, which must hold an object. The caller frees it. */
json_object *plugin_link_receive(plugin_link *link, baton_error *error);

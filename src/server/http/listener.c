#include "server/http/listener.h"

#include <errno.h>
#include <fnmatch.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/os/socket.h"

/* The kernel lowers this to its own limit. A short backlog resets a burst of connections. */
#define BACKLOG 65535

/* -1 with errno set on failure. */
static int listen_at(const struct addrinfo *address, bool has_company)
{
    int on = 1;
    int descriptor = socket_open_nonblocking(address->ai_family);
    if (descriptor < 0)
        return -1;
    if (setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        (!has_company || address->ai_family != AF_INET6 ||
         setsockopt(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on) == 0) &&
        bind(descriptor, address->ai_addr, address->ai_addrlen) == 0 &&
        listen(descriptor, BACKLOG) == 0)
        return descriptor;
    int cause = errno;
    close(descriptor);
    errno = cause;
    return -1;
}

static void describe(listener *result, bool secure, const char *host)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char number[SOCKET_HOST_BYTES] = "", port[8] = "";
    if (getsockname(result->socket, (struct sockaddr *)&address, &size) == 0)
        getnameinfo((struct sockaddr *)&address, size, number, sizeof number, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV);
    result->port = (uint32_t)strtoul(port, NULL, 10);
    result->on_loopback = strncmp(number, "127.", 4) == 0 || strcmp(number, "::1") == 0;
    snprintf(result->url, sizeof result->url, strchr(host, ':') ? "%s://[%s]:%s" : "%s://%s:%s",
             secure ? "https" : "http", host, port);
}

bool listener_open(listener *result, const listener_place *place, baton_error *error)
{
    const char *host = place->host;
    uint32_t port = place->port;
    if (strchr(host, '/') || fnmatch("*.sock", host, 0) == 0)
        return error_invalid(error, "host",
                             "'%s': baton listens on no Unix socket; use 127.0.0.1 with --api-key",
                             host);
    if (port > UINT16_MAX)
        return error_invalid(error, "port", "port %u is above %d", port, UINT16_MAX);
    char service[12];
    snprintf(service, sizeof service, "%u", port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *addresses;
    int failure = getaddrinfo(host, service, &hints, &addresses);
    if (failure)
        return error_invalid(error, "host", "cannot listen on '%s': %s", host,
                             gai_strerror(failure));
    /* A port that is taken on one of a name's addresses would split its clients between two
     * servers, so that ends the search. */
    int cause = 0;
    result->socket = -1;
    for (struct addrinfo *at = addresses; at && result->socket < 0 && cause != EADDRINUSE;
         at = at->ai_next) {
        result->socket = listen_at(at, place->has_company);
        cause = errno;
    }
    freeaddrinfo(addresses);
    if (result->socket >= 0) {
        describe(result, place->secure, host);
        return true;
    }
    const char *flag = cause == EADDRINUSE || cause == EACCES ? "port" : "host";
    error_fill(error, BATON_ERROR_IO, flag, "cannot listen on %s port %u: %s; choose another --%s",
               host, port, strerror(cause), flag);
    return false;
}

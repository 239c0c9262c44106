/* Stream sockets. No program that we start inherits one, and none raises SIGPIPE. Failures set
 * errno. */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/types.h>

#define SOCKET_HOST_BYTES 1025 /* Holds any host's name or address, and a NUL. */

/* Each gives a descriptor, or -1. */
int socket_open(int family);
int socket_open_nonblocking(int family);
/* The new socket blocks, whatever the listener does. `address` and `size` may both be NULL. */
int socket_accept(int listener, struct sockaddr *address, socklen_t *size);
/* Two local sockets that are connected to each other. */
bool socket_open_pair(int ends[2]);

/* send() and recv(), which fail with EAGAIN rather than wait, even on a socket that blocks. */
ssize_t socket_send(int socket, const void *bytes, size_t size);
ssize_t socket_receive(int socket, void *bytes, size_t size);

/* For poll(). It has events once the peer has closed at least its sending half, and none for bytes
 * that wait to be read, or for a socket of -1. */
struct pollfd socket_watch_hang_up(int socket);
bool socket_has_hung_up(int socket);

/* Whose process is at the other end of a local socket. */
bool socket_peer_user(int socket, uid_t *user);
/* Whether one of the name's IPv4 addresses is this machine's. */
bool host_resolves_to_us(const char *name);

#include "base/os/socket.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <unistd.h>

int socket_open(int family)
{
    return socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
}

int socket_open_nonblocking(int family)
{
    return socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

int socket_accept(int listener, struct sockaddr *address, socklen_t *size)
{
    return accept4(listener, address, size, SOCK_CLOEXEC);
}

bool socket_open_pair(int ends[2])
{
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0;
}

ssize_t socket_send(int socket, const void *bytes, size_t size)
{
    return send(socket, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL);
}

ssize_t socket_receive(int socket, void *bytes, size_t size)
{
    return recv(socket, bytes, size, MSG_DONTWAIT);
}

struct pollfd socket_watch_hang_up(int socket)
{
    return (struct pollfd){.fd = socket, .events = POLLRDHUP};
}

bool socket_has_hung_up(int socket)
{
    struct pollfd watched = socket_watch_hang_up(socket);
    return poll(&watched, 1, 0) > 0;
}

bool socket_peer_user(int socket, uid_t *user)
{
#ifdef __linux__
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
        return false;
    *user = peer.uid;
    return true;
#else
    gid_t group;
    return getpeereid(socket, user, &group) == 0;
#endif
}

static bool address_is_ours(const struct sockaddr *address, const struct ifaddrs *interfaces)
{
    in_addr_t wanted = ((const struct sockaddr_in *)address)->sin_addr.s_addr;
    for (const struct ifaddrs *own = interfaces; own; own = own->ifa_next) {
        if (own->ifa_addr && own->ifa_addr->sa_family == AF_INET &&
            ((const struct sockaddr_in *)own->ifa_addr)->sin_addr.s_addr == wanted)
            return true;
    }
    return ntohl(wanted) >> 24 == INADDR_LOOPBACK >> 24;
}

bool host_resolves_to_us(const char *name)
{
    bool ours = false;
    struct addrinfo *found = NULL;
    struct ifaddrs *interfaces = NULL;
    if (getaddrinfo(name, NULL, &(struct addrinfo){.ai_family = AF_INET}, &found) != 0)
        return false;
    if (getifaddrs(&interfaces) == 0) {
        for (const struct addrinfo *item = found; item; item = item->ai_next)
            ours |= address_is_ours(item->ai_addr, interfaces);
        freeifaddrs(interfaces);
    }
    freeaddrinfo(found);
    return ours;
}

#include "exec/transport/link.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/os/socket.h"

#define FOLDER_PATTERN "/baton-XXXXXX"
#define SOCKET_NAME "/stage"
#define SEND_BUFFER_BYTES (4 << 20) /* A few rows of logits, if the system allows as much. */

static ssize_t outcome_of(ssize_t count)
{
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    return count > 0 ? count : LINK_CLOSED;
}

static ssize_t socket_write(stage_link *self, const void *bytes, size_t size)
{
    return outcome_of(socket_send(self->write_descriptor, bytes, size));
}

static ssize_t socket_read(stage_link *self, void *bytes, size_t size)
{
    return outcome_of(socket_receive(self->descriptor, bytes, size));
}

stage_link link_over_sockets(int reading, int writing)
{
    setsockopt(writing, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER_BYTES}, sizeof(int));
    return (stage_link){.descriptor = reading,
                        .write_descriptor = writing,
                        .write = socket_write,
                        .read = socket_read};
}

bool link_make_pair(int ends[2], baton_error *error)
{
    return socket_open_pair(ends) ||
           error_set(error, BATON_ERROR_IO, "cannot make a socket: %s", strerror(errno));
}

static struct sockaddr_un address_of(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    return address;
}

bool link_listen(link_listener *self, baton_error *error)
{
    char folder[sizeof self->path - sizeof SOCKET_NAME];
    const char *parent = getenv("TMPDIR");
    if (!parent || parent[0] != '/' || strlen(parent) + sizeof FOLDER_PATTERN > sizeof folder)
        parent = "/tmp";
    snprintf(folder, sizeof folder, "%s" FOLDER_PATTERN, parent);
    if (!mkdtemp(folder))
        return error_set(error, BATON_ERROR_IO, "cannot make a folder in %s: %s", parent,
                         strerror(errno));
    snprintf(self->path, sizeof self->path, "%s" SOCKET_NAME, folder);
    struct sockaddr_un address = address_of(self->path);
    self->descriptor = socket_open_nonblocking(AF_UNIX);
    if (self->descriptor >= 0 &&
        bind(self->descriptor, (struct sockaddr *)&address, sizeof address) == 0 &&
        listen(self->descriptor, 1) == 0)
        return true;
    error_set(error, BATON_ERROR_IO, "cannot listen on %s: %s", self->path, strerror(errno));
    link_listener_close(self);
    return false;
}

int link_accept(const link_listener *self)
{
    return socket_accept(self->descriptor, NULL, NULL);
}

int link_connect(const char *path, baton_error *error)
{
    struct sockaddr_un address = address_of(path);
    int descriptor = socket_open(AF_UNIX);
    if (descriptor >= 0 && connect(descriptor, (struct sockaddr *)&address, sizeof address) == 0)
        return descriptor;
    error_set(error, BATON_ERROR_IO, "cannot reach the front end at %s: %s", path, strerror(errno));
    if (descriptor >= 0)
        close(descriptor);
    return -1;
}

void link_listener_close(link_listener *self)
{
    if (!self->path[0])
        return;
    if (self->descriptor >= 0)
        close(self->descriptor);
    unlink(self->path);
    self->path[strlen(self->path) - strlen(SOCKET_NAME)] = '\0';
    rmdir(self->path);
    *self = (link_listener){0};
}

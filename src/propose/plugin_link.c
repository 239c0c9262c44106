#include "propose/plugin_link.h"

#include <errno.h>
#include <libgen.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/socket.h"

#define MAX_LINE_BYTES (1 << 20)

bool plugin_link_open(plugin_link *link, const char *path, baton_error *error)
{
    *link = (plugin_link){.address.sun_family = AF_UNIX, .socket = -1};
    size_t length = strlen(path);
    if (length == 0 || length >= sizeof link->address.sun_path)
        return error_invalid(error, "spec-plugin", "a socket's path must have 1 to %zu bytes",
                             sizeof link->address.sun_path - 1);
    memcpy(link->address.sun_path, path, length);
    return wakeup_open(&link->interrupted, error);
}

void plugin_link_close(plugin_link *link)
{
    plugin_link_hang_up(link);
    wakeup_close(&link->interrupted);
}

void plugin_link_hang_up(plugin_link *link)
{
    if (link->socket >= 0)
        close(link->socket);
    link->socket = -1;
    buffer_free(&link->in);
    buffer_free(&link->out);
}

static bool link_fail(const plugin_link *link, const char *cause, baton_error *error)
{
    return error_set(error, BATON_ERROR_IO, "%s: %s", link->address.sun_path, cause);
}

static bool listener_is_ours(int descriptor)
{
    uid_t user;
    return socket_peer_user(descriptor, &user) && (user == geteuid() || user == 0);
}

static bool folder_is_guarded(struct sockaddr_un address)
{
    struct stat folder;
    return stat(dirname(address.sun_path), &folder) == 0 && !(folder.st_mode & S_IWOTH);
}

bool plugin_link_connect(plugin_link *link, baton_error *error)
{
    plugin_link_hang_up(link);
    link->socket = socket_open_nonblocking(AF_UNIX);
    if (link->socket < 0 ||
        connect(link->socket, (struct sockaddr *)&link->address, sizeof link->address) != 0)
        return link_fail(link, strerror(errno), error);
    /* It hears every prompt, and anyone can take a name in a folder such as /tmp. */
    return listener_is_ours(link->socket) || folder_is_guarded(link->address) ||
           error_set(error, BATON_ERROR_IO, "another user listens in a folder open to all: %s",
                     link->address.sun_path);
}

bool plugin_link_is_sound(const plugin_link *link)
{
    struct pollfd watched = {link->socket, POLLIN, 0};
    return link->socket >= 0 && link->in.length == 0 && poll(&watched, 1, 0) <= 0;
}

/* After a call on the socket has failed: true once it is worth making again. */
static bool link_wait(const plugin_link *link, short events, baton_error *error)
{
    if (errno != EAGAIN && errno != EINTR)
        return link_fail(link, strerror(errno), error);
    struct pollfd watched[] = {{link->socket, events, 0}, {link->interrupted.read_end, POLLIN, 0}};
    if (poll(watched, 2, -1) < 0 && errno != EINTR)
        return link_fail(link, strerror(errno), error);
    return !watched[1].revents || link_fail(link, "the engine is closing", error);
}

bool plugin_link_send(plugin_link *link, baton_error *error)
{
    buffer *out = &link->out;
    buffer_append_byte(out, '\n');
    if (out->failed)
        return error_no_memory(error);
    for (size_t done = 0; done < out->length;) {
        ssize_t sent = socket_send(link->socket, out->bytes + done, out->length - done);
        if (sent >= 0)
            done += (size_t)sent;
        else if (!link_wait(link, POLLOUT, error))
            return false;
    }
    buffer_truncate(out, 0);
    return true;
}

/* Reads until `in` holds a whole line, and gives its length. */
static bool line_await(plugin_link *link, size_t *length, baton_error *error)
{
    buffer *in = &link->in;
    const char *end;
    while (!(end = memchr(buffer_string(in), '\n', in->length))) {
        if (in->length > MAX_LINE_BYTES)
            return link_fail(link, "a line is longer than 1 MiB", error);
        char piece[4096];
        ssize_t got = socket_receive(link->socket, piece, sizeof piece);
        if (got == 0)
            return link_fail(link, "the plug-in hung up", error);
        if (got > 0)
            buffer_append(in, piece, (size_t)got);
        else if (!link_wait(link, POLLIN, error))
            return false;
        if (in->failed)
            return error_no_memory(error);
    }
    *length = (size_t)(end - in->bytes) + 1;
    return true;
}

json_object *plugin_link_receive(plugin_link *link, baton_error *error)
{
    buffer *in = &link->in;
    size_t length;
    json_object *message = NULL;
    if (!line_await(link, &length, error) || !json_parse(in->bytes, length, &message, error))
        return NULL;
    memmove(in->bytes, in->bytes + length, in->length - length);
    buffer_truncate(in, in->length - length);
    if (json_object_is_type(message, json_type_object))
        return message;
    json_object_put(message);
    link_fail(link, "a line holds no JSON object", error);
    return NULL;
}

#include "server/http/acceptor.h"

#include <errno.h>
#include <math.h>

#include "base/os/socket.h"
#include "base/os/wait.h"

#define RETRY_MS 20
#define IDLE_MS 1000 /* Long enough for a new connection to have sent its first line. */

/* False when there is no room for it. */
static bool connection_take(acceptor *self, int entrance)
{
    if (self->context->totals.connections >= self->most_connections)
        return false;
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    int client = socket_accept(entrance, (struct sockaddr *)&address, &size);
    if (client < 0)
        return errno != EMFILE && errno != ENFILE && errno != ENOBUFS && errno != ENOMEM;
    /* It takes the socket even when it fails. */
    return MHD_add_connection(self->daemon, client, (struct sockaddr *)&address, size) == MHD_YES;
}

static void *acceptor_loop(void *argument)
{
    acceptor *self = argument;
    size_t count = self->entrance_count;
    struct pollfd watched[SERVER_MAX_PORTS + 1];
    for (size_t i = 0; i < count; i++)
        watched[i] = (struct pollfd){.fd = self->entrances[i].socket, .events = POLLIN};
    watched[count] = (struct pollfd){.fd = self->stopping.read_end, .events = POLLIN};
    while (!watched[count].revents) {
        bool room = descriptors_wait_until(watched, count + 1, INFINITY, NULL);
        for (size_t i = 0; room && i < count; i++)
            room = !watched[i].revents || connection_take(self, watched[i].fd);
        if (room)
            continue;
        watchdog_drop_idle(self->context->dog, IDLE_MS);
        if (wakeup_wait(&self->stopping, clock_ms() + RETRY_MS))
            break;
    }
    return NULL;
}

bool acceptor_start(acceptor *self, baton_error *error)
{
    if (!wakeup_open(&self->stopping, error))
        return false;
    self->started = pthread_create(&self->thread, NULL, acceptor_loop, self) == 0;
    return self->started || error_set(error, BATON_ERROR_INTERNAL, "cannot start a thread");
}

void acceptor_stop(acceptor *self)
{
    if (self->started) {
        wakeup_raise(&self->stopping);
        pthread_join(self->thread, NULL);
    }
    wakeup_close(&self->stopping);
}

#include "server/admin/model_events.h"

#include <math.h>

#include "base/clock.h"
#include "base/json_writer.h"
#include "base/os/socket.h"
#include "base/os/wait.h"
#include "server/api/common/generation.h"
#include "server/api/openai/openai.h"
#include "server/http/reply_sender.h"

#define LOOK_MS 100

typedef struct {
    exchange *call;
    const char *states[]; /* By model, as last sent. */
} watch;

static void write_changes(watch *self)
{
    buffer *out = &self->call->out;
    catalog_entry *entry;
    for (size_t i = 0; (entry = catalog_at(self->call->models, i)); i++) {
        const char *state = catalog_state(entry);
        if (self->states[i] && strcmp(state, self->states[i]) == 0)
            continue;
        self->states[i] = state;
        buffer_append_string(out, "data: ");
        json_open_object(out, NULL);
        json_write_string(out, "model", entry->name);
        json_write_string(out, "event", "status_change");
        json_open_object(out, "data");
        json_write_string(out, "status", state);
        if (strcmp(state, "loaded") == 0)
            openai_write_model(out, "info", entry, entry->name);
        json_close_object(out);
        json_close_object(out);
        buffer_append_string(out, "\n\n");
    }
}

static reply_progress await_change(void *work, double deadline_ms)
{
    watch *self = work;
    exchange *call = self->call;
    if (catalog_is_draining(call->models))
        return REPLY_DONE;
    write_changes(self);
    if (call->out.length > 0)
        return REPLY_UNDER_WAY;
    struct pollfd client = socket_watch_hang_up(call->socket);
    if (!descriptors_wait_until(&client, 1, fmin(deadline_ms, clock_ms() + LOOK_MS), &call->error))
        return REPLY_FAILED;
    return client.revents ? REPLY_CLIENT_LEFT : REPLY_WAITING;
}

static void write_comment(void *work)
{
    generation_write_comment(NULL, &((watch *)work)->call->out);
}

static void watch_close(void *work)
{
    (void)work;
}

bool model_events_serve(exchange *call)
{
    static const reply_source source = {await_change, write_comment, write_comment, watch_close};
    size_t count = 1;
    while (catalog_at(call->models, count))
        count++;
    watch *self = arena_alloc(&call->request.memory, 1, sizeof *self + count * sizeof(char *));
    if (!self)
        return error_no_memory(&call->error);
    self->call = call;
    call->request.streamed = true;
    call->stream_type = EVENT_STREAM;
    return reply_sender_start(call, &source, self);
}

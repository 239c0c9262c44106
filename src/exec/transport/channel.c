#include "exec/transport/channel.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/numeric.h"

#define MAX_SPARES 8
#define MAX_SPARE_BYTES (8 << 20)
#define GROWTH_BYTES (8 << 20) /* Memory follows the bytes that come, not the size claimed. */
#define FIRST_WORD_MS 30000
#define LONGEST_TURN_MS 250 /* After a longer gap it was we who stood still. */

/* ---- Messages ---- */

void message_push(message_queue *queue, message *item)
{
    item->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = item;
    queue->last = item;
}

message *message_pop(message_queue *queue)
{
    message *item = queue->first;
    if (item)
        queue->first = item->next;
    return item;
}

static void message_free(message *item)
{
    if (item)
        buffer_free(&item->bytes);
    free(item);
}

void message_queue_free(message_queue *queue)
{
    while (queue->first)
        message_free(message_pop(queue));
}

static message *message_take(message_pool *pool, size_t capacity)
{
    pthread_mutex_lock(&pool->lock);
    message *item = message_pop(&pool->spares);
    pool->spare_count -= item != NULL;
    pthread_mutex_unlock(&pool->lock);
    item = item ? item : calloc(1, sizeof *item);
    if (!item)
        return NULL;
    item->bytes.length = 0;
    if (buffer_reserve(&item->bytes, capacity))
        return item;
    message_free(item);
    return NULL;
}

message *message_make(message_pool *pool, message_kind kind, const void *body, size_t size)
{
    message *item = size <= WIRE_MAX_BYTES ? message_take(pool, sizeof(frame) + size) : NULL;
    if (!item)
        return NULL;
    item->bytes.length = sizeof(frame) + size;
    item->begun_ms = item->arrived_ms = clock_ms();
    *message_frame(item) = (frame){WIRE_MAGIC, WIRE_VERSION, kind, size};
    if (body)
        memcpy(message_body(item), body, size);
    return item;
}

void message_release(message_pool *pool, message *item)
{
    pthread_mutex_lock(&pool->lock);
    bool kept = item && !item->bytes.failed && item->bytes.capacity <= MAX_SPARE_BYTES &&
                pool->spare_count < MAX_SPARES;
    if (kept) {
        message_push(&pool->spares, item);
        pool->spare_count++;
    }
    pthread_mutex_unlock(&pool->lock);
    if (!kept)
        message_free(item);
}

/* ---- Channels ---- */

static bool closed(baton_error *error)
{
    return error_set(error, BATON_ERROR_UNAVAILABLE, "the connection has closed");
}

bool channel_flush(channel *self, baton_error *error)
{
    for (message *item; (item = self->outgoing.first);) {
        ssize_t count = self->link->write(self->link, item->bytes.bytes + self->sent_bytes,
                                          item->bytes.length - self->sent_bytes);
        if (count <= 0)
            return count == 0 || closed(error);
        if (message_frame(item)->kind != MESSAGE_BEAT)
            self->active_ms = clock_ms();
        self->sent_bytes += (size_t)count;
        if (self->sent_bytes == item->bytes.length) {
            message_release(self->pool, message_pop(&self->outgoing));
            self->sent_bytes = 0;
        }
    }
    return true;
}

static bool frame_check(const frame *head, baton_error *error)
{
    if (head->magic == WIRE_MAGIC && head->version != WIRE_VERSION)
        return error_set(error, BATON_ERROR_UNSUPPORTED,
                         "the other side speaks version %u of the stage protocol, and this one %u; "
                         "install the same build on every host",
                         head->version, WIRE_VERSION);
    return (head->magic == WIRE_MAGIC && head->kind < MESSAGE_KINDS &&
            head->size <= WIRE_MAX_BYTES) ||
           error_set(error, BATON_ERROR_IO, "the other side does not speak the stage protocol");
}

static size_t bytes_missing(const message *item)
{
    size_t length = item->bytes.length;
    return sizeof(frame) + (length < sizeof(frame) ? 0 : message_frame(item)->size) - length;
}

bool channel_receive(channel *self, message **item, baton_error *error)
{
    double now_ms = clock_ms();
    self->silent_ms += fmin(now_ms - self->listened_ms, LONGEST_TURN_MS);
    self->listened_ms = now_ms;
    *item = NULL;
    if (!self->incoming && !(self->incoming = message_take(self->pool, sizeof(frame))))
        return error_no_memory(error);
    message *next = self->incoming;
    for (size_t wanted; (wanted = MIN(bytes_missing(next), GROWTH_BYTES)) > 0;) {
        if (!buffer_reserve(&next->bytes, wanted))
            return error_no_memory(error);
        ssize_t count =
            self->link->read(self->link, next->bytes.bytes + next->bytes.length, wanted);
        if (count <= 0)
            return count == 0 || closed(error);
        self->silent_ms = 0;
        self->heard = true;
        if (next->bytes.length == 0)
            next->begun_ms = now_ms;
        next->bytes.length += (size_t)count;
        if (next->bytes.length == sizeof(frame) && !frame_check(message_frame(next), error))
            return false;
        if (next->bytes.length > sizeof(frame))
            self->active_ms = now_ms;
    }
    next->arrived_ms = clock_ms();
    self->incoming = NULL;
    *item = next;
    return true;
}

double channel_patience_ms(const channel *self, double timeout_ms)
{
    return self->heard ? timeout_ms : fmax(timeout_ms, FIRST_WORD_MS);
}

bool channel_is_moving(const channel *self)
{
    return self->outgoing.first || (self->incoming && self->incoming->bytes.length > 0) ||
           (self->link->is_sending && self->link->is_sending(self->link));
}

void channel_watch(const channel *self, struct pollfd *watched)
{
    const stage_link *link = self->link;
    watched[0] = (struct pollfd){.fd = link ? link->descriptor : -1, .events = POLLIN};
    watched[1] = (struct pollfd){.fd = link && self->outgoing.first ? link->write_descriptor : -1,
                                 .events = POLLOUT};
}

void channel_clear(channel *self)
{
    message_queue_free(&self->outgoing);
    message_free(self->incoming);
    self->incoming = NULL;
}

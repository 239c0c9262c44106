#include "engine/request/event_queue.h"

#include <assert.h>

#include "base/numeric.h"

bool event_queue_open(event_queue *queue, baton_error *error)
{
    return wakeup_open(&queue->ready, error);
}

void event_queue_close(event_queue *queue)
{
    wakeup_close(&queue->ready);
    buffer_free(&queue->incoming);
    buffer_free(&queue->outgoing);
}

static size_t record_bytes(const baton_event *event)
{
    size_t bytes = sizeof *event + event->top_count * sizeof *event->top + event->text_length + 1;
    return round_up(bytes, _Alignof(baton_event));
}

static void unread_add(event_queue *queue)
{
    assert(!queue->ended);
    if (queue->unread++ == 0)
        wakeup_raise(&queue->ready);
}

bool event_queue_push(event_queue *queue, const baton_event *event)
{
    buffer *out = &queue->incoming;
    size_t end = out->length + record_bytes(event);
    if (!buffer_reserve(out, record_bytes(event)))
        return false;
    buffer_append(out, event, sizeof *event);
    buffer_append(out, event->top, event->top_count * sizeof *event->top);
    buffer_append(out, event->text, event->text_length);
    while (out->length < end)
        buffer_append_byte(out, '\0');
    unread_add(queue);
    return true;
}

void event_queue_end(event_queue *queue, const baton_event *event)
{
    unread_add(queue);
    queue->last = *event;
    queue->last.text = "";
    queue->ended = true;
}

const baton_event *event_queue_pop(event_queue *queue)
{
    if (queue->unread == 0)
        return NULL;
    if (--queue->unread == 0)
        wakeup_clear(&queue->ready);
    if (queue->unread == 0 && queue->ended)
        return &queue->last;
    if (queue->read_at == queue->outgoing.length) {
        buffer spent = queue->outgoing;
        queue->outgoing = queue->incoming;
        queue->incoming = spent;
        buffer_truncate(&queue->incoming, 0);
        queue->read_at = 0;
    }
    baton_event *event = (baton_event *)(queue->outgoing.bytes + queue->read_at);
    event->top = (const baton_logprob *)(event + 1);
    event->text = (const char *)(event->top + event->top_count);
    queue->read_at += record_bytes(event);
    return event;
}

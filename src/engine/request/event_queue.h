/* One request's events, on their way from the engine to its reader. The engine's lock guards it.
 *
 * The engine appends to one buffer while the reader goes through the other, so an event stays
 * valid without the lock and without a copy. */
#pragma once

#include "base/buffer.h"
#include "base/os/wakeup.h"

typedef struct {
    buffer incoming; /* Records: an event, its likeliest tokens, its text and a NUL. */
    buffer outgoing;
    size_t read_at; /* In `outgoing`. */
    uint32_t unread;
    baton_event last; /* It has its own place, so that ending a request cannot fail. */
    bool ended;
    wakeup ready; /* Raised while any event is unread. */
} event_queue;

/* Start from {0}, and close it whether or not this succeeds. */
bool event_queue_open(event_queue *queue, baton_error *error);
void event_queue_close(event_queue *queue);
/* Copies the event with its text and its `top`. False when memory runs out. */
bool event_queue_push(event_queue *queue, const baton_event *event);
/* Adds the terminal event. Nothing may follow it. */
void event_queue_end(event_queue *queue, const baton_event *event);
/* NULL when none is ready. The event is valid until the next call. */
const baton_event *event_queue_pop(event_queue *queue);

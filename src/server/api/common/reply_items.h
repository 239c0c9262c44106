/* Gathers one choice's events into items, for protocols whose reply is a list of them. A stream
 * hears of each item as it opens, grows and closes; a whole reply is written from the same items
 * at the end, so the two cannot differ. Start from {0}. */
#pragma once

#include "base/buffer.h"
#include "chat/reply/event.h"

typedef enum {
    ITEM_TEXT,
    ITEM_REASONING,
    ITEM_CALL,
} item_kind;

typedef struct {
    item_kind kind;
    size_t index;
    buffer text; /* For a call, its arguments. */
    chat_call call;
    bool closed;
    bool cut;      /* The length limit ended it. Never a call: those come whole. */
    buffer scores; /* The adapter's own; freed with the item. */
} reply_item;

/* `state` is the adapter's own. An item is valid until the next event. */
typedef struct {
    void (*open)(void *state, reply_item *item, buffer *out);
    /* The item's text already ends with the event's. */
    void (*grow)(void *state, reply_item *item, const chat_event *event, buffer *out);
    void (*close)(void *state, reply_item *item, buffer *out);
} reply_item_listener;

typedef struct {
    reply_item *items; /* Once the choice has ended there is one at least: an empty text. */
    size_t count;
    size_t capacity;
    baton_finish finish; /* These three are from CHOICE_END. */
    bool wants_tools;
    buffer stop;
} reply_items;

/* Takes any event. Running out of memory sets `out->failed`. */
void reply_items_add(reply_items *self, const chat_event *event,
                     const reply_item_listener *listener, void *state, buffer *out);
void reply_items_free(reply_items *self);

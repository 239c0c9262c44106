#include "server/api/common/reply_items.h"

#include <stdlib.h>

typedef struct {
    reply_items *gathered;
    const reply_item_listener *listener;
    void *state;
    buffer *out;
} item_writer;

static reply_item *current_item(const reply_items *self)
{
    reply_item *last = self->count > 0 ? &self->items[self->count - 1] : NULL;
    return last && !last->closed ? last : NULL;
}

static void close_item(const item_writer *self)
{
    reply_item *item = current_item(self->gathered);
    if (!item)
        return;
    item->closed = true;
    self->listener->close(self->state, item, self->out);
}

static reply_item *open_item(const item_writer *self, item_kind kind, const chat_event *event)
{
    reply_items *gathered = self->gathered;
    close_item(self);
    if (!array_reserve(&gathered->items, &gathered->capacity, gathered->count + 1,
                       sizeof *gathered->items)) {
        self->out->failed = true;
        return NULL;
    }
    reply_item *item = &gathered->items[gathered->count];
    *item = (reply_item){.kind = kind, .index = gathered->count, .call = event->call};
    gathered->count++;
    self->listener->open(self->state, item, self->out);
    return item;
}

static void grow_item(const item_writer *self, item_kind kind, const chat_event *event)
{
    reply_item *item = current_item(self->gathered);
    if (!item || item->kind != kind)
        item = open_item(self, kind, event);
    if (!item)
        return;
    buffer_append(&item->text, event->text, event->text_length);
    self->out->failed |= item->text.failed;
    self->listener->grow(self->state, item, event, self->out);
}

static void end_choice(const item_writer *self, const chat_event *event)
{
    reply_items *gathered = self->gathered;
    gathered->finish = event->finish;
    gathered->wants_tools = event->wants_tools;
    if (event->stop)
        buffer_append(&gathered->stop, event->stop, event->stop_length);
    self->out->failed |= gathered->stop.failed;
    reply_item *last =
        gathered->count > 0 ? current_item(gathered) : open_item(self, ITEM_TEXT, event);
    if (!last)
        return;
    last->cut = event->finish == BATON_FINISH_LENGTH;
    close_item(self);
}

void reply_items_add(reply_items *self, const chat_event *event,
                     const reply_item_listener *listener, void *state, buffer *out)
{
    const item_writer writer = {self, listener, state, out};
    switch (event->kind) {
    case CHAT_EVENT_TEXT:
        grow_item(&writer, ITEM_TEXT, event);
        break;
    case CHAT_EVENT_REASONING:
        grow_item(&writer, ITEM_REASONING, event);
        break;
    case CHAT_EVENT_CALL_START:
        open_item(&writer, ITEM_CALL, event);
        break;
    case CHAT_EVENT_CALL_ARGUMENTS:
        grow_item(&writer, ITEM_CALL, event);
        break;
    case CHAT_EVENT_CALL_END:
        close_item(&writer);
        break;
    case CHAT_EVENT_CHOICE_END:
        end_choice(&writer, event);
        break;
    default:
        break;
    }
}

void reply_items_free(reply_items *self)
{
    for (size_t i = 0; i < self->count; i++) {
        buffer_free(&self->items[i].text);
        buffer_free(&self->items[i].scores);
    }
    free(self->items);
    buffer_free(&self->stop);
}

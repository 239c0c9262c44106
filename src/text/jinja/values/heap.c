/* A render's memory: counted against the limit, and collected by mark and sweep. */
#include <stdlib.h>

#include "text/jinja/values/render.h"

enum {
    ALLOCATION_STEPS = 4,
    MIN_GARBAGE_BYTES = 256 * 1024,
};

void heap_check_room(render *run, size_t size)
{
    if (size > LIMIT_HEAP_BYTES - run->heap_bytes)
        render_fail(run, "rendering needs more than %d MiB of memory", LIMIT_HEAP_BYTES >> 20);
}

static void account(render *run, size_t size)
{
    render_charge(run, ALLOCATION_STEPS);
    heap_check_room(run, size);
    run->heap_bytes += size;
}

void *heap_allocate(render *run, size_t size, bool is_list)
{
    account(run, size);
    heap_object *object = guard_memory(&run->guard, malloc(size));
    *object = (heap_object){.next = run->objects, .size = size, .is_list = is_list};
    run->objects = object;
    return object;
}

void heap_reserve_items(render *run, list *items, size_t count)
{
    if (count <= items->capacity)
        return;
    size_t capacity = MAX(count, items->capacity * 2 + 2);
    size_t growth = (capacity - items->capacity) * sizeof(value);
    account(run, growth);
    items->items = guard_memory(&run->guard, realloc(items->items, capacity * sizeof(value)));
    items->capacity = capacity;
    items->header.size += growth;
}

static heap_object *object_of(const value *subject)
{
    if (subject->kind == VALUE_STRING || subject->kind == VALUE_UNDEFINED)
        return (heap_object *)subject->text.store;
    return subject->kind >= VALUE_LIST ? (heap_object *)subject->list : NULL;
}

value heap_pin(render *run, value subject)
{
    if (object_of(&subject))
        list_push(run, run->pins, subject);
    return subject;
}

static void reach(heap_object *object, heap_object **pending)
{
    if (!object || object->reached)
        return;
    object->reached = true;
    if (object->is_list) {
        object->pending = *pending;
        *pending = object;
    }
}

static void mark(render *run)
{
    heap_object *pending = NULL;
    reach((heap_object *)run->pins, &pending);
    reach((heap_object *)run->scope, &pending);
    reach((heap_object *)run->output.store, &pending);
    while (pending) {
        list *items = (list *)pending;
        pending = pending->pending;
        render_charge(run, 1 + items->count / ITEMS_PER_STEP);
        reach((heap_object *)items->outer, &pending);
        reach((heap_object *)items->aside, &pending);
        for (size_t i = 0; i < items->count; i++)
            reach(object_of(&items->items[i]), &pending);
    }
}

static void release(render *run, heap_object **link)
{
    heap_object *object = *link;
    *link = object->next;
    run->heap_bytes -= object->size;
    if (object->is_list)
        free(((list *)object)->items);
    free(object);
}

void heap_collect(render *run)
{
    if (run->heap_bytes < run->collect_at_bytes || run->collection_holds > 0)
        return;
    mark(run);
    for (heap_object **link = &run->objects; *link;) {
        if ((*link)->reached) {
            (*link)->reached = false;
            link = &(*link)->next;
        } else {
            release(run, link);
        }
    }
    size_t live = run->heap_bytes;
    run->collect_at_bytes = live + MIN(live + MIN_GARBAGE_BYTES, (LIMIT_HEAP_BYTES - live) / 2);
}

void heap_free(render *run)
{
    while (run->objects)
        release(run, &run->objects);
}

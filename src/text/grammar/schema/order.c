/* The order of a case's properties. Each shape's own order is kept where they all agree, and the
 * shapes follow one another as the document has them. */
#include "text/grammar/schema/compiler.h"

/* ---- Shapes ---- */

static void parts_add(compiler *c, shape *item, shape_list *parts)
{
    if (!item->unvisited || !term_store_charge(c->store, 1 + item->any.count / 8))
        return;
    item->unvisited = false;
    for (uint32_t i = 0; i < item->leading_parts && i < item->all.count; i++)
        parts_add(c, item->all.items[i], parts);
    shape_list_add(&c->pool, parts, item);
    for (uint32_t i = item->leading_parts; i < item->all.count; i++)
        parts_add(c, item->all.items[i], parts);
    for (uint32_t i = 0; i < item->any.count; i++)
        parts_add(c, item->any.items[i], parts);
}

static shape_list parts_of(compiler *c, const value_case *own, const shape_list *wholes)
{
    shape_list parts = {0};
    for (uint32_t i = 0; i < own->shapes.count; i++)
        own->shapes.items[i]->unvisited = true;
    for (uint32_t i = 0; i < wholes->count; i++)
        parts_add(c, wholes->items[i], &parts);
    for (uint32_t i = 0; i < own->shapes.count; i++)
        own->shapes.items[i]->unvisited = false;
    return parts;
}

shape_list case_parts(compiler *c, const value_case *own, shape *whole)
{
    return parts_of(c, own, &(shape_list){&whole, 1, 1});
}

/* ---- Properties ---- */

/* The declared properties of one shape that have no place yet, by their index in the merge. */
typedef struct {
    const uint32_t *next, *end;
} queue;

typedef struct {
    property_list all; /* In the order of the case, which has the outer shapes first. */
    uint32_t *waiting; /* By property: the queues that have it behind another. */
    bool *placed;
    queue *queues;
    uint32_t queue_count;
} merge;

/* Names that come with a schema first, so that `required` does not set the order. Returns how many
 * shapes declare properties. */
static uint32_t properties_gather(compiler *c, const value_case *own, property_list *all)
{
    uint32_t declarers = 0;
    for (int pass = 0; pass < 2; pass++) {
        for (uint32_t i = 0; i < own->shapes.count; i++) {
            const shape *item = own->shapes.items[i];
            declarers += pass == 0 && item->source && item->lists_properties;
            for (uint32_t j = 0; j < item->properties.count; j++) {
                property next = item->properties.items[j];
                if ((next.value == NULL) != pass)
                    continue;
                property *known = property_find(&c->pool, all, next.name);
                if (known)
                    known->required |= next.required;
                else
                    property_add(&c->pool, all, next);
            }
        }
    }
    return declarers;
}

static void queue_add(compiler *c, merge *work, const property_list *list)
{
    uint32_t *indexes = shape_pool_alloc(&c->pool, list->count, sizeof *indexes), count = 0;
    for (uint32_t i = 0; indexes && i < list->count; i++) {
        const property *known = property_find(&c->pool, &work->all, list->items[i].name);
        if (!known || !list->items[i].value)
            continue;
        indexes[count] = (uint32_t)(known - work->all.items);
        work->waiting[indexes[count]] += count > 0;
        count++;
    }
    if (count > 0)
        work->queues[work->queue_count++] = (queue){indexes, indexes + count};
}

/* Where the shapes disagree, and for names that none declares, the case's order decides. */
static uint32_t next_choose(merge *work, uint32_t *first_unplaced)
{
    for (queue *line = work->queues; line < work->queues + work->queue_count; line++) {
        while (line->next < line->end && work->placed[*line->next]) {
            if (++line->next < line->end)
                work->waiting[*line->next]--;
        }
    }
    for (queue *line = work->queues; line < work->queues + work->queue_count; line++) {
        if (line->next < line->end && work->waiting[*line->next] == 0)
            return *line->next;
    }
    while (work->placed[*first_unplaced])
        ++*first_unplaced;
    return *first_unplaced;
}

property_list case_properties(compiler *c, const value_case *own)
{
    merge work = {0};
    if (properties_gather(c, own, &work.all) < 2)
        return work.all;
    shape_list parts = parts_of(c, own, &own->shapes);
    work.waiting = shape_pool_alloc(&c->pool, work.all.count, sizeof *work.waiting);
    work.placed = shape_pool_alloc(&c->pool, work.all.count, sizeof *work.placed);
    work.queues = shape_pool_alloc(&c->pool, parts.count, sizeof *work.queues);
    property *ordered = shape_pool_alloc(&c->pool, work.all.count, sizeof *ordered);
    if (!work.waiting || !work.placed || !work.queues || !ordered)
        return work.all;
    for (uint32_t i = 0; i < parts.count; i++) {
        if (parts.items[i]->source && parts.items[i]->lists_properties)
            queue_add(c, &work, &parts.items[i]->properties);
    }
    for (uint32_t i = 0, first_unplaced = 0; i < work.all.count; i++) {
        if (!term_store_charge(c->store, work.queue_count / 4))
            return work.all;
        uint32_t next = next_choose(&work, &first_unplaced);
        work.placed[next] = true;
        ordered[i] = work.all.items[next];
    }
    return (property_list){ordered, work.all.count, work.all.count};
}

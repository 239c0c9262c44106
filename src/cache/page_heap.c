#include "cache/page_heap.h"

#include <assert.h>
#include <stdlib.h>

bool page_heap_init(page_heap *heap, uint32_t pages)
{
    *heap = (page_heap){.entries = calloc(pages, sizeof *heap->entries),
                        .places = calloc(pages, sizeof *heap->places)};
    return heap->entries && heap->places;
}

void page_heap_free(page_heap *heap)
{
    free(heap->entries);
    free(heap->places);
}

/* Returns where the hole is once the entry at `from` has moved into it. */
static uint32_t hole_move(page_heap *heap, uint32_t hole, uint32_t from)
{
    heap->entries[hole] = heap->entries[from];
    heap->places[heap->entries[hole].page] = hole + 1;
    return from;
}

/* Moves the hole up or down to where the entry belongs, and puts the entry there. */
static void hole_fill(page_heap *heap, uint32_t hole, page_heap_entry entry)
{
    while (hole > 0 && heap->entries[(hole - 1) / 2].key > entry.key)
        hole = hole_move(heap, hole, (hole - 1) / 2);
    for (uint32_t child; (child = 2 * hole + 1) < heap->count;) {
        if (child + 1 < heap->count && heap->entries[child + 1].key < heap->entries[child].key)
            child++;
        if (heap->entries[child].key >= entry.key)
            break;
        hole = hole_move(heap, hole, child);
    }
    heap->entries[hole] = entry;
    heap->places[entry.page] = hole + 1;
}

void page_heap_add(page_heap *heap, page_id page, uint64_t key)
{
    assert(heap->places[page] == 0);
    hole_fill(heap, heap->count++, (page_heap_entry){key, page});
}

void page_heap_remove(page_heap *heap, page_id page)
{
    uint32_t place = heap->places[page];
    if (place == 0)
        return;
    heap->places[page] = 0;
    if (place <= --heap->count)
        hole_fill(heap, place - 1, heap->entries[heap->count]);
}

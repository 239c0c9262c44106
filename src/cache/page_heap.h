/* A priority queue of pages, from which any page can also be withdrawn. Not thread-safe. */
#pragma once

#include "compute/step.h"

typedef struct {
    uint64_t key;
    page_id page;
} page_heap_entry;

typedef struct {
    page_heap_entry *entries; /* A binary heap: entries[0] has the least key. */
    uint32_t *places;         /* By page: its index in `entries` plus one, or 0 when absent. */
    uint32_t count;
} page_heap;

/* For ids below `pages`. False when memory runs out; free it either way. */
bool page_heap_init(page_heap *heap, uint32_t pages);
void page_heap_free(page_heap *heap);
/* The page must be absent. */
void page_heap_add(page_heap *heap, page_id page, uint64_t key);
/* Does nothing if the page is absent. */
void page_heap_remove(page_heap *heap, page_id page);

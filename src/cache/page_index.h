/* Ordered sets of pages, as AVL trees whose links are in one array. A page is in at most one of the
 * sets that share the array, and a set is known by its root. Not thread-safe. */
#pragma once

#include "cache/page_pool.h"

typedef struct {
    page_id below[2]; /* The earlier pages, and the later ones. */
    uint8_t height;
} index_link;

/* A place in the order. Pages at the same place go by their ids. */
typedef struct {
    /* Negative if the place is before the page's, 0 if it is the same, and otherwise positive. */
    int (*compare)(const void *key, page_id page);
    const void *key;
} index_place;

/* The root of an empty set is PAGE_NONE. `place` is the page's own, and must stay so meanwhile. */
void page_index_add(index_link *links, page_id *root, page_id page, index_place place);
void page_index_remove(index_link *links, page_id *root, page_id page, index_place place);

typedef struct {
    page_id before; /* The last page before the place, or PAGE_NONE. */
    page_id from;   /* The first of the others, or PAGE_NONE. */
} index_neighbours;

index_neighbours page_index_find(const index_link *links, page_id root, index_place place);

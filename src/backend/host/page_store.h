/* The KV pool's bytes in host memory, for the backends that run on the CPU. A page holds all of
 * its group's states side by side, so that only the pages in use cost memory. What lies inside
 * a state's part is up to the backend. A recurrent page is followed by its states' journals, which
 * are not among its `page_bytes`. */
#pragma once

#include "compute/backend.h"

/* Where a state's part starts in a page, and its journal after that page's end. */
typedef struct {
    size_t state;
    size_t journal;
} part_offsets;

typedef struct {
    uint8_t *bytes[TOWER_MAX_GROUPS];
    size_t page_bytes[TOWER_MAX_GROUPS];
    size_t page_stride[TOWER_MAX_GROUPS];
    uint32_t pages[TOWER_MAX_GROUPS];
    uint32_t recurrent_group;
    uint32_t paged_group;
    part_offsets *offsets;           /* By tower_state_number. */
    bool *is_used[TOWER_MAX_GROUPS]; /* By page: it has been written, and not discarded since... */
    uint64_t used_bytes;             /* ...and the memory that those take. */
    bool shrinking;                  /* Pages have been discarded since the last step. */
} page_store;

/* The size of one KV head's keys and values in a page. */
typedef size_t kv_head_sizer(const void *context, kv_shape shape);

/* Close the store even when this fails. */
bool page_store_open(page_store *store, const backend_options *options, kv_head_sizer *head_bytes,
                     const void *context, baton_error *error);
void page_store_close(page_store *store);

static inline uint8_t *page_store_page(const page_store *store, uint32_t group, page_id page)
{
    return store->bytes[group] + page * store->page_stride[group];
}

/* Runs the page copies that come before the step's layers, and counts its pages as used. */
void page_store_begin_step(page_store *store, const step *work);

/* A backend that keeps its state in a page store starts with this. */
typedef struct {
    backend interface;
    page_store store;
} host_backend;

/* Fills in the interface's page sizes and page functions from the open store. */
void host_backend_share_pages(host_backend *host);

/* The KV pool's bytes in host memory, for the backends that run on the CPU. A page holds all of
 * its group's layers side by side, so that only the pages in use cost memory. What lies inside
 * a layer's part is up to the backend. A recurrent page is followed by its layers' journals, which
 * are not among its `page_bytes`. */
#pragma once

#include "compute/backend.h"

typedef struct {
    uint8_t *bytes[TOWER_MAX_GROUPS];
    size_t page_bytes[TOWER_MAX_GROUPS];
    size_t page_stride[TOWER_MAX_GROUPS];
    size_t *layer_offsets; /* By the tower's layer number: where its part of a page starts. */
    uint32_t pages[TOWER_MAX_GROUPS];
    uint32_t recurrent_group;
    size_t *state_offsets;   /* Likewise in a recurrent page... */
    size_t *journal_offsets; /* ...and from that page's end. */
    bool shrinking;          /* Pages have been discarded since the last step. */
} page_store;

/* `head_bytes` gives the size of one KV head's keys and values in a page. Close the store even
 * when this fails. */
bool page_store_open(page_store *store, const backend_options *options,
                     size_t (*head_bytes)(const void *context, const attend_op *attention),
                     const void *context, baton_error *error);
void page_store_close(page_store *store);

static inline uint8_t *page_store_page(const page_store *store, uint32_t group, page_id page)
{
    return store->bytes[group] + page * store->page_stride[group];
}

/* One layer's part of a span's recurrent pages. */
typedef struct {
    float *state;
    float *journal;
    float *saved; /* NULL unless the span saves its state. */
} recurrent_part;

recurrent_part page_store_recurrence(const page_store *store, const step *work,
                                     const step_span *span, uint32_t layer_number);

/* Runs the page copies that come before the step's layers. */
void page_store_begin_step(page_store *store, const step *work);

/* A backend that keeps its state in a page store starts with this. */
typedef struct {
    backend interface;
    page_store store;
} host_backend;

/* Fills in the interface's page sizes and page functions from the open store. */
void host_backend_share_pages(host_backend *host);

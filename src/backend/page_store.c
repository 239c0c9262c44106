#include "backend/page_store.h"

#include <stdlib.h>

#include "base/numeric.h"
#include "base/pages.h"

enum {
    SYSTEM_PAGE_BYTES = 4096
};

/* Attention reads the same part of many pages. Were they a power of two apart, those parts
 * would compete for the same cache sets, so large pages are an odd number of 4 KiB apart. */
static size_t stagger(size_t bytes)
{
    if (bytes < 16 * SYSTEM_PAGE_BYTES)
        return bytes;
    return (divide_up(bytes, SYSTEM_PAGE_BYTES) | 1) * SYSTEM_PAGE_BYTES;
}

bool page_store_open(page_store *store, const backend_options *options,
                     size_t (*head_bytes)(const void *context, const attend_op *attention),
                     const void *context, baton_error *error)
{
    const tower *model = options->tower;
    *store = (page_store){.pages = options->limits.pages};
    store->layer_offsets = calloc(model->layer_count + 1, sizeof *store->layer_offsets);
    if (!store->layer_offsets)
        return error_no_memory(error);
    for (uint32_t i = options->first_layer; i < options->end_layer; i++) {
        const attend_op *attention = layer_attention(&model->layers[i]);
        size_t *page_bytes = &store->page_bytes[model->layers[i].group];
        store->layer_offsets[i] = *page_bytes;
        *page_bytes += attention ? attention->kv_heads * head_bytes(context, attention) : 0;
    }
    for (uint32_t group = 0; group < model->group_count; group++) {
        state_kind kind = model->groups[group].kind;
        if (kind != STATE_PAGED && kind != STATE_WINDOW)
            return error_set(error, BATON_ERROR_UNSUPPORTED,
                             "this backend holds neither recurrent nor cross-attention state");
        store->page_stride[group] = stagger(store->page_bytes[group]);
        size_t total;
        if (!__builtin_mul_overflow(store->page_stride[group], store->pages, &total))
            store->bytes[group] = pages_reserve(total);
        if (!store->bytes[group])
            return error_set(error, BATON_ERROR_MEMORY,
                             "no memory for a KV pool of %zu tokens; choose a smaller one",
                             (size_t)store->pages * PAGE_TOKENS);
    }
    return true;
}

void page_store_close(page_store *store)
{
    for (uint32_t group = 0; group < TOWER_MAX_GROUPS; group++)
        pages_free(store->bytes[group], store->page_stride[group] * store->pages);
    free(store->layer_offsets);
}

void page_store_run_copies(const page_store *store, const step *work)
{
    for (uint32_t i = 0; i < work->count.copies; i++) {
        const step_copy *copy = &step_copies(work)[i];
        memmove(page_store_page(store, copy->group, copy->to),
                page_store_page(store, copy->group, copy->from), store->page_bytes[copy->group]);
    }
}

static void export_page(backend *self, uint32_t group, page_id page, void *bytes)
{
    const page_store *store = &((host_backend *)self)->store;
    memcpy(bytes, page_store_page(store, group, page), store->page_bytes[group]);
}

static void import_page(backend *self, uint32_t group, page_id page, const void *bytes)
{
    const page_store *store = &((host_backend *)self)->store;
    memcpy(page_store_page(store, group, page), bytes, store->page_bytes[group]);
}

static void discard_page(backend *self, uint32_t group, page_id page)
{
    const page_store *store = &((host_backend *)self)->store;
    pages_discard(page_store_page(store, group, page), store->page_stride[group]);
}

void host_backend_share_pages(host_backend *host)
{
    memcpy(host->interface.page_bytes, host->store.page_bytes, sizeof host->store.page_bytes);
    host->interface.export_page = export_page;
    host->interface.import_page = import_page;
    host->interface.discard_page = discard_page;
}

#include "backend/host/page_store.h"

#include <stdlib.h>

#include "base/numeric.h"
#include "base/os/pages.h"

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

static bool group_reserve(page_store *store, const backend_options *options, uint32_t group,
                          size_t journal_bytes, baton_error *error)
{
    store->pages[group] = limits_pages(options->limits, group_pool(&options->tower->groups[group]));
    store->page_stride[group] = stagger(store->page_bytes[group] + journal_bytes);
    size_t total;
    if (!__builtin_mul_overflow(store->page_stride[group], store->pages[group], &total))
        store->bytes[group] = pages_reserve(total);
    store->is_used[group] = calloc(store->pages[group] + 1, sizeof(bool));
    if (store->bytes[group] && store->is_used[group])
        return true;
    if (group == store->recurrent_group)
        return error_set(error, BATON_ERROR_MEMORY,
                         "no memory for %u recurrent states; choose fewer slots or checkpoints",
                         store->pages[group]);
    return error_set(error, BATON_ERROR_MEMORY,
                     "no memory for a KV pool of %zu tokens; choose a smaller one",
                     (size_t)options->limits.pages * PAGE_TOKENS);
}

bool page_store_open(page_store *store, const backend_options *options, kv_head_sizer *head_bytes,
                     const void *context, baton_error *error)
{
    const tower *model = options->tower;
    *store = (page_store){.recurrent_group = tower_recurrent_group(model),
                          .paged_group = tower_paged_group(model),
                          .offsets = calloc(tower_state_count(model) + 1, sizeof *store->offsets)};
    if (!store->offsets)
        return error_no_memory(error);
    size_t journal_bytes[TOWER_MAX_GROUPS] = {0};
    for (uint32_t number = options->first_layer; number < options->end_layer; number++) {
        for (uint32_t index = 0; index < LAYER_MAX_STATES; index++) {
            op_state state = layer_state(model, &model->layers[number], index);
            uint32_t group = layer_state_group(model, &model->layers[number], state);
            store->offsets[state_number(number, index)] =
                (part_offsets){store->page_bytes[group], journal_bytes[group]};
            store->page_bytes[group] +=
                state.kv.heads ? state.kv.heads * head_bytes(context, state.kv)
                               : entries_page_bytes(state.entries) + recurrent_bytes(state.floats);
            journal_bytes[group] += recurrent_bytes(state.journal_floats);
        }
    }
    for (uint32_t group = 0; group < model->group_count; group++) {
        if (!group_reserve(store, options, group, journal_bytes[group], error))
            return false;
    }
    return true;
}

void page_store_close(page_store *store)
{
    for (uint32_t group = 0; group < TOWER_MAX_GROUPS; group++) {
        pages_free(store->bytes[group], store->page_stride[group] * store->pages[group]);
        free(store->is_used[group]);
    }
    free(store->offsets);
}

static void set_shrinking(page_store *store, bool shrinking)
{
    if (store->shrinking == shrinking)
        return;
    store->shrinking = shrinking;
    for (uint32_t group = 0; group < TOWER_MAX_GROUPS && store->bytes[group]; group++)
        pages_allow_huge(store->bytes[group], store->page_stride[group] * store->pages[group],
                         !shrinking);
}

static void set_used(page_store *store, uint32_t group, page_id page, bool is_used)
{
    store->used_bytes -= store->is_used[group][page] ? store->page_stride[group] : 0;
    store->used_bytes += is_used ? store->page_stride[group] : 0;
    store->is_used[group][page] = is_used;
}

static void span_use_pages(page_store *store, const step *work, const step_span *span)
{
    for (uint32_t group = 0; group < TOWER_MAX_GROUPS && store->bytes[group]; group++) {
        bool is_recurrent = group == store->recurrent_group;
        uint32_t first = is_recurrent ? 0 : span->position / PAGE_TOKENS;
        uint32_t last =
            is_recurrent ? span->save_at > 0 : (span->position + span->rows - 1) / PAGE_TOKENS;
        for (uint32_t i = first; i <= last; i++)
            set_used(store, group, step_pages(work)[span->tables[group] + i], true);
    }
}

void page_store_begin_step(page_store *store, const step *work)
{
    set_shrinking(store, false);
    for (uint32_t i = 0; i < work->count.spans; i++)
        span_use_pages(store, work, &step_spans(work)[i]);
    for (uint32_t i = 0; i < work->count.copies; i++) {
        const step_copy *copy = &step_copies(work)[i];
        set_used(store, copy->group, copy->to, true);
        memmove(page_store_page(store, copy->group, copy->to),
                page_store_page(store, copy->group, copy->from), store->page_bytes[copy->group]);
    }
}

static void transfer_pages(backend *self, const page_transfer *list, size_t count)
{
    page_store *store = &((host_backend *)self)->store;
    for (const page_transfer *item = list; item < list + count; item++) {
        set_used(store, item->group, item->page, true);
        void *page = page_store_page(store, item->group, item->page);
        memcpy(item->import ? page : item->bytes, item->import ? item->bytes : page,
               store->page_bytes[item->group]);
    }
}

static void discard_page(backend *self, uint32_t group, page_id page)
{
    page_store *store = &((host_backend *)self)->store;
    set_shrinking(store, true);
    set_used(store, group, page, false);
    pages_discard(page_store_page(store, group, page), store->page_stride[group]);
}

void host_backend_share_pages(host_backend *host)
{
    memcpy(host->interface.page_bytes, host->store.page_bytes, sizeof host->store.page_bytes);
    host->interface.transfer_pages = transfer_pages;
    host->interface.discard_page = discard_page;
}

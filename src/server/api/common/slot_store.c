#include "server/api/common/slot_store.h"

#include <stdlib.h>

#define MOST_BYTES ((size_t)256 << 20)

typedef struct slot_record {
    TAILQ_ENTRY(slot_record) link;
    const catalog_entry *entry;
    char tenant[BATON_MAX_TENANT + 1];
    uint32_t slot;
    buffer sequence;
} slot_record;

void slot_store_init(slot_store *store)
{
    *store = (slot_store){.lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&store->records);
}

static void record_drop(slot_store *store, slot_record *record)
{
    TAILQ_REMOVE(&store->records, record, link);
    store->bytes -= record->sequence.capacity;
    buffer_free(&record->sequence);
    free(record);
}

/* Drops the oldest. */
static void records_trim(slot_store *store, size_t most_bytes)
{
    for (slot_record *at = TAILQ_FIRST(&store->records), *next; at && store->bytes > most_bytes;
         at = next) {
        next = TAILQ_NEXT(at, link);
        record_drop(store, at);
    }
}

void slot_store_free(slot_store *store)
{
    records_trim(store, 0);
    pthread_mutex_destroy(&store->lock);
}

/* Scripts for a server with one slot save slot 0 without ever naming it in a request. */
bool slot_choose(exchange *call)
{
    int64_t id = -1;
    if (call->has_slot || !call->options->slot_folder)
        return true;
    if (!field_integer(field_member(&call->body, "id_slot"), -1, BATON_MAX_SLOTS - 1, &id))
        return false;
    call->has_slot = id >= 0 || call->loaded->model.info->slots == 1;
    call->slot = id >= 0 ? (uint32_t)id : 0;
    return true;
}

static slot_record *record_find(const exchange *call)
{
    slot_record *at = TAILQ_FIRST(&call->slots->records);
    while (at && (at->slot != call->slot || at->entry != call->entry ||
                  strcmp(at->tenant, call->sender.tenant) != 0))
        at = TAILQ_NEXT(at, link);
    return at;
}

void slot_put(const exchange *call, buffer *sequence)
{
    slot_store *store = call->slots;
    slot_record *record = sequence->length > 0 && !sequence->failed ? malloc(sizeof *record) : NULL;
    pthread_mutex_lock(&store->lock);
    slot_record *old = record_find(call);
    if (old)
        record_drop(store, old);
    if (record) {
        *record = (slot_record){.entry = call->entry, .slot = call->slot, .sequence = *sequence};
        memcpy(record->tenant, call->sender.tenant, sizeof record->tenant);
        *sequence = (buffer){0};
        records_trim(store, MOST_BYTES);
        TAILQ_INSERT_TAIL(&store->records, record, link);
        store->bytes += record->sequence.capacity;
    }
    pthread_mutex_unlock(&store->lock);
    buffer_free(sequence);
}

void slot_get(const exchange *call, buffer *sequence)
{
    pthread_mutex_lock(&call->slots->lock);
    const slot_record *record = record_find(call);
    if (record)
        buffer_append(sequence, record->sequence.bytes, record->sequence.length);
    pthread_mutex_unlock(&call->slots->lock);
}

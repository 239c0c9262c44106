/* What llama-server's slot ids stand for. No KV belongs to a slot here, so an id names the last
 * sequence that ran with it, for one model and one key. Thread-safe. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "server/http/exchange.h"

typedef struct slot_store {
    pthread_mutex_t lock;
    TAILQ_HEAD(, slot_record) records; /* The oldest first, which go when they take too much. */
    size_t bytes;
} slot_store;

void slot_store_init(slot_store *store);
void slot_store_free(slot_store *store);

/* Settles the slot of a request that generates, unless it has one or the server keeps none. */
bool slot_choose(exchange *call);
/* These two are for the exchange's slot, whose sequence is as slot_file.h spells one. The first
 * takes the bytes, and with none it empties the slot. The second gives none for an empty slot. */
void slot_put(const exchange *call, buffer *sequence);
void slot_get(const exchange *call, buffer *sequence);

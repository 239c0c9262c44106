/* The models of one server, loaded when they are asked for and unloaded to stay under a memory
 * cap. A request never loses its model, but while all that hold one wait for their clients to
 * read, it may sleep. Thread-safe.
 *
 * One thread of the catalog's own does all loading, oldest demand first. When the next model does
 * not fit, others are marked as leaving, and their new requests wait; so nobody starves. */
#pragma once

#include "catalog/histogram.h"
#include "catalog/loaded_model.h"

typedef struct catalog catalog;

/* Two totals, as they were when /metrics last showed them. */
typedef struct {
    atomic_uint_fast64_t tokens;
    _Atomic double ms;
} scrape_mark;

/* All but the histograms and the marks is fixed once the catalog is open. */
typedef struct {
    const char *name;
    const listed_model *source;
    const baton_info *info; /* As it is, or will be, when loaded. */
    int64_t listed_at;      /* Unix time. */
    histogram queue_time;
    histogram first_token_time;
    histogram token_gap;
    scrape_mark prefill_scraped;
    scrape_mark decode_scraped;
} catalog_entry;

/* Returns when the first model is loaded. Both arguments must outlive the catalog. */
catalog *catalog_open(const model_list *models, const server_options *options, baton_error *error);
/* Takes no more requests, and drains each model as baton_drain does: those asleep last. */
void catalog_drain(catalog *self, double grace_ms);
/* Release everything first. Takes NULL. */
void catalog_close(catalog *self);
bool catalog_is_draining(catalog *self);

/* Also when all but one were left out, or an adapter has a name: one must not answer for another.
 */
bool catalog_has_several(const catalog *self);
/* The twin that embeds for this one, or else NULL. No list or name leads to it. */
catalog_entry *catalog_twin(const catalog *self, const catalog_entry *entry);
/* NULL past the last. */
catalog_entry *catalog_at(const catalog *self, size_t index);
/* By a name, an alias or an adapter's name, as model_names_match compares them, or else by its
 * origin if that fits one model best. NULL when there is none. */
catalog_entry *catalog_find(const catalog *self, const char *name);

/* Those of a request that chooses no adapter. They outlast unloading, and a twin shares them. */
adapter_scales catalog_scales(catalog_entry *entry);
void catalog_set_scales(catalog_entry *entry, const adapter_scales *scales);

/* Holds the model, loading it first if need be. It gives up with BATON_ERROR_BUSY after the
 * admission timeout, or when the peer of the socket `client` hangs up. */
const loaded_model *catalog_acquire(catalog_entry *entry, int client, baton_error *error);
/* Holds the model only if it is loaded now, or sleeps for want of use: then it answers all that
 * needs no computing. */
const loaded_model *catalog_peek(catalog_entry *entry);
bool catalog_is_sleeping(catalog_entry *entry);
/* "loaded", "sleeping", "unloaded", or "loading" from when a request waits for it. */
const char *catalog_state(catalog_entry *entry);
/* `used` is false after a mere look, which does not keep a model loaded. */
void catalog_release(catalog_entry *entry, bool used);
/* Unloads the model once nobody holds it, unless it is asked for again before that. */
void catalog_dismiss(catalog_entry *entry);

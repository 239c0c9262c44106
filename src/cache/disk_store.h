/* The disk tier's files: entries by key, in a private folder that other processes may be using too.
 * docs/cache.md gives the format. One thread at a time may use a store.
 *
 * Nothing is locked or synced. An entry gets its name in one step, and whoever reads it checks
 * every byte, so the worst that a crash or a neighbour can do is to make it absent. */
#pragma once

#include "base/digest.h"
#include "compute/step.h"

/* Raise it when the files, or the way that their keys are made, change. */
#define DISK_FORMAT_VERSION 1

typedef struct {
    int folder; /* A descriptor. */
    uint64_t limit_bytes;
    uint64_t allowance_bytes; /* What may be written before the folder is measured again. */
    digest draft;             /* Names the file that is being written. Random. */
} disk_store;

typedef struct {
    digest key;
    const baton_token *tokens; /* PAGE_TOKENS of them, or NULL. A read must match these too. */
    void *bytes;
    uint32_t size;
    int64_t used_ns; /* The earliest are removed first. */
} disk_entry;

typedef enum {
    DISK_DONE,
    DISK_ABSENT,
    DISK_REJECTED, /* Something is there, but it is not this entry, whole. */
} disk_outcome;

/* Makes the folder if need be, and refuses one that others own or can write. */
bool disk_store_open(disk_store *store, const char *path, uint64_t limit_bytes, baton_error *error);
void disk_store_close(disk_store *store);

/* Fills the entry's bytes, which mean nothing unless this gives DISK_DONE. */
disk_outcome disk_store_read(const disk_store *store, const disk_entry *entry);
/* Makes room, and replaces whatever has the key. */
bool disk_store_write(disk_store *store, const disk_entry *entry, baton_error *error);
/* Records a use, without reading the entry's bytes. False if it is absent. */
bool disk_store_touch(const disk_store *store, const disk_entry *entry);

/* Counts our files under `path`, which need not exist, and removes them if `clear`. */
bool disk_store_survey(const char *path, bool clear, baton_cache_usage *usage, baton_error *error);

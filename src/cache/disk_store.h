/* The disk tier's files, in a private folder that other processes may be using too. Each has a
 * secret, which gives its name and its key; neither gives the other, or the secret.
 * docs/scheduling.md has the format. One thread at a time may use a store.
 *
 * Nothing is locked or synced. An entry gets its name in one step, and whoever reads it checks
 * every byte, so the worst that a crash or a neighbour can do is to make it absent. */
#pragma once

#include "cache/cipher.h"
#include "cache/disk_folder.h"
#include "cache/page_ledger.h"

/* Raise it, and the number in ENTRY_SUFFIX, when the files or their secrets change. */
#define DISK_FORMAT_VERSION 2

typedef struct {
    disk_folder folder;
    cipher *crypt;
    digest draft; /* Names the file that is being written. Random. */
} disk_store;

typedef struct {
    digest secret;
    digest model; /* Of all that decides a page's bits, apart from its label. Anyone may see it. */
    void *bytes;
    uint32_t size;
    int64_t used_ns; /* The earliest are removed first. */
} disk_entry;

typedef enum {
    DISK_DONE,
    DISK_ABSENT,
    DISK_REJECTED, /* Something is there, but it is not this entry, whole. */
} disk_outcome;

/* A page's entry, but for its bytes. */
disk_entry disk_entry_of(digest model, const page_label *label, pool_kind pool);
file_name disk_entry_name(const disk_entry *entry);

/* As disk_folder_open. Close it even after a failure. */
bool disk_store_open(disk_store *store, const char *path, uint64_t limit_bytes, baton_error *error);
void disk_store_close(disk_store *store);

/* Fills the entry's bytes, which mean nothing unless this gives DISK_DONE. */
disk_outcome disk_store_read(disk_store *store, const disk_entry *entry);
/* Makes room, and replaces whatever has the name. It leaves the entry's bytes encrypted. */
bool disk_store_write(disk_store *store, const disk_entry *entry, baton_error *error);
/* Records a use, without reading the entry's bytes. False if it is absent. */
bool disk_store_touch(disk_store *store, const disk_entry *entry);

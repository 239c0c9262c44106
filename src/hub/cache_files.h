/* One repository's files in the Hugging Face cache:
 *
 *     CACHE/models--OWNER--REPO/blobs/HASH               the content, once it is verified
 *                               blobs/HASH.incomplete    a download that can be resumed
 *                               snapshots/COMMIT/PATH    a link to the blob
 *     CACHE/.locks/models--OWNER--REPO/HASH.lock         held by whoever writes that blob */
#pragma once

#include <limits.h>

#include "hub/listing.h"

typedef struct {
    const char *name; /* "owner/repo" */
    const char *cache;
    const char *folder;
    const char *locks;
    const char *url; /* The repository's, on the Hub. */
    const char *commit;
    hub_client *client; /* NULL when nothing may be downloaded. */
} hub_store;

typedef struct {
    char link[PATH_MAX];
    char blob[PATH_MAX];
    char partial[PATH_MAX];
    char lock[PATH_MAX];
} store_places;

/* Starts a store with no commit and no client. */
bool store_locate(hub_store *store, const char *name, const hub_settings *settings, arena *memory,
                  baton_error *error);
/* Where the file is in the snapshot, or the snapshot itself for "". */
bool store_path(const hub_store *store, const char *file, char path[PATH_MAX], baton_error *error);
bool store_find(const hub_store *store, const hub_file *file, store_places *at, baton_error *error);
/* How much of the file has yet to be downloaded. */
uint64_t store_missing_bytes(const hub_store *store, const hub_file *file);
/* Whether the file is here, or could be downloaded. */
bool store_check(const hub_store *store, const hub_file *file, baton_error *error);
/* Puts the file in the snapshot, downloading it if need be. One that somebody has edited or
 * replaced there stays as it is. */
bool store_add(const hub_store *store, const hub_file *file, baton_error *error);
/* Links into the snapshot those files of an older one that `listing` has unchanged. */
bool store_carry_over(const hub_store *store, const hub_listing *listing, const char *older_commit,
                      baton_error *error);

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
    const char *folder;
    const char *locks;
    const char *url; /* The repository's, on the Hub. */
    const char *commit;
    hub_client *client; /* NULL when nothing may be downloaded. */
} hub_store;

/* Where the file is in the snapshot, or the snapshot itself for "". */
bool store_path(const hub_store *store, const char *file, char path[PATH_MAX], baton_error *error);
/* How much of the file has yet to be downloaded. */
uint64_t store_missing_bytes(const hub_store *store, const hub_file *file);
/* Puts the file in the snapshot, downloading it if need be. */
bool store_add(const hub_store *store, const hub_file *file, baton_error *error);

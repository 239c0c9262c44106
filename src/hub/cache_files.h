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
} cached_repo;

typedef struct {
    char link[PATH_MAX];
    char blob[PATH_MAX];
    char partial[PATH_MAX];
    char lock[PATH_MAX];
} cache_file_paths;

/* Starts a store with no commit and no client. */
bool cache_files_locate(cached_repo *repo, const char *name, const hub_settings *settings,
                        arena *memory, baton_error *error);
/* Where the file is in the snapshot, or the snapshot itself for "". */
bool cache_files_path(const cached_repo *repo, const char *file, char path[PATH_MAX],
                      baton_error *error);
bool cache_files_find(const cached_repo *repo, const hub_file *file, cache_file_paths *at,
                      baton_error *error);
/* How much of the file has yet to be downloaded. */
uint64_t cache_files_missing_bytes(const cached_repo *repo, const hub_file *file);
/* Whether the file is here, or could be downloaded. */
bool cache_files_check(const cached_repo *repo, const hub_file *file, baton_error *error);
/* Puts the file in the snapshot, downloading it if need be. One that somebody has edited or
 * replaced there stays as it is. */
bool cache_files_add(const cached_repo *repo, const hub_file *file, baton_error *error);
/* Links into the snapshot those files of an older one that `listing` has unchanged. */
bool cache_files_carry_over(const cached_repo *repo, const hub_listing *listing,
                            const char *older_commit, baton_error *error);

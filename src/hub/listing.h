/* The files of a repository at one commit. Whatever a server or a cache file says is checked
 * here, since commits, paths and hashes all become names on the disk. */
#pragma once

#include "base/buffer.h"
#include "base/json_reader.h"
#include "hub/client.h"

enum {
    SHA1_DIGITS = 40,
    SHA256_DIGITS = 64,
};

/* Start from {0}. */
typedef struct {
    char commit[SHA1_DIGITS + 1];
    json_object *files; /* By path, in the form of huggingface_hub's trees/COMMIT.json. */
    bool is_partial;    /* It has only the files that somebody has downloaded. */
} hub_listing;

/* Its strings belong to the listing. */
typedef struct {
    const char *path;
    uint64_t size;
    const char *hash; /* SHA-256, or git's SHA-1 of the blob. NULL when it is not known. */
} hub_file;

/* A `revision` is a branch, a tag or a commit, and NULL is the main branch. `folder` is the
 * repository's. */

/* Asks the Hub for the files of "owner/repo": at the listing's commit if it has one, and otherwise
 * at the revision. */
bool listing_fetch(hub_listing *listing, hub_client *client, const char *endpoint, const char *name,
                   const char *revision, baton_error *error);
/* Reads what the cache knows of a revision: its saved listing, or else the files that are in its
 * snapshot. False when it knows nothing. */
bool listing_load(hub_listing *listing, const char *folder, const char *revision);
bool listing_save(const hub_listing *listing, const char *folder, baton_error *error);
/* Makes the revision stand for its commit in the cache. */
bool listing_label(const hub_listing *listing, const char *folder, const char *revision,
                   baton_error *error);
void listing_free(hub_listing *listing);

/* Relative, with no way out of its folder, and fit to print. */
bool listing_is_safe_path(const char *path);
/* False when there is no such file. `file` may be NULL. */
bool listing_find(const hub_listing *listing, const char *path, hub_file *file);
/* Whether the repository may have this file, though the listing does not. */
bool listing_may_lack(const hub_listing *listing, const char *folder, const char *path);

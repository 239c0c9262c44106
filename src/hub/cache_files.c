#include "hub/cache_files.h"

#include <fnmatch.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/numeric.h"
#include "base/os/file_map.h"
#include "hub/disk.h"
#include "hub/quants.h"

enum {
    HASH_PIECE = 16 << 20
};

bool cache_files_locate(cached_repo *repo, const char *name, const hub_settings *settings,
                        arena *memory, baton_error *error)
{
    int owner = (int)strcspn(name, "/"), length = (int)strlen(name);
    const char *folder = arena_printf(memory, "models--%.*s--%.*s", owner, name, length - owner - 1,
                                      name + owner + 1);
    if (!folder)
        return error_no_memory(error);
    *repo = (cached_repo){
        .name = arena_copy(memory, name, (size_t)length),
        .cache = settings->cache,
        .folder = arena_printf(memory, "%s/%s", settings->cache, folder),
        .locks = arena_printf(memory, "%s/.locks/%s", settings->cache, folder),
        .url = arena_printf(memory, "%s/%.*s", settings->endpoint, length, name),
    };
    return (repo->name && repo->folder && repo->locks && repo->url) || error_no_memory(error);
}

bool cache_files_path(const cached_repo *repo, const char *file, char path[PATH_MAX],
                      baton_error *error)
{
    return path_format(path, error, "%s/snapshots/%s%s%s", repo->folder, repo->commit,
                       *file ? "/" : "", file);
}

bool cache_files_find(const cached_repo *repo, const hub_file *file, cache_file_paths *at,
                      baton_error *error)
{
    const char *hash = file->hash ? file->hash : "unknown";
    return cache_files_path(repo, file->path, at->link, error) &&
           path_format(at->blob, error, "%s/blobs/%s", repo->folder, hash) &&
           path_format(at->partial, error, "%s.incomplete", at->blob) &&
           path_format(at->lock, error, "%s/%s.lock", repo->locks, hash);
}

/* A file of another size is somebody's edit, unless it is empty or is a blob of weights cut short.
 */
static bool is_usable(const char *path, const hub_file *file, const cache_file_paths *at)
{
    uint64_t size = disk_size(path);
    if (!file_exists(path) || size >= file->size)
        return file_exists(path);
    bool is_weights =
        fnmatch("*.gguf", file->path, 0) == 0 || fnmatch("*.safetensors", file->path, 0) == 0;
    return size > 0 && !(is_weights && disk_is_same(path, at->blob));
}

static bool is_here(const hub_file *file, const cache_file_paths *at)
{
    return is_usable(at->link, file, at) || is_usable(at->blob, file, at);
}

bool cache_files_check(const cached_repo *repo, const hub_file *file, baton_error *error)
{
    cache_file_paths at;
    if (!cache_files_find(repo, file, &at, error))
        return false;
    if (is_here(file, &at))
        return true;
    if (!repo->client)
        return error_set(error, BATON_ERROR_IO, "%s is not in the cache", file->path);
    return file->hash || error_set(error, BATON_ERROR_IO,
                                   "the Hub gives no valid hash for %s; if the model is gated, "
                                   "accept its terms on the Hub, and set HF_TOKEN",
                                   file->path);
}

uint64_t cache_files_missing_bytes(const cached_repo *repo, const hub_file *file)
{
    cache_file_paths at;
    if (!cache_files_find(repo, file, &at, NULL))
        return file->size;
    if (is_here(file, &at))
        return 0;
    uint64_t have = disk_size(at.partial);
    return have <= file->size ? file->size - have : file->size;
}

/* ---- Verifying ---- */

/* Git's SHA-1 covers a header, with its NUL, and then the content. */
static bool hash_content(const file_map *map, bool as_git, char hex[SHA256_DIGITS + 1])
{
    char header[32];
    int header_length = as_git ? snprintf(header, sizeof header, "blob %zu", map->size) + 1 : 0;
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool ok = context && EVP_DigestInit_ex(context, as_git ? EVP_sha1() : EVP_sha256(), NULL) &&
              EVP_DigestUpdate(context, header, (size_t)header_length);
    for (size_t at = 0; ok && at < map->size; at += HASH_PIECE) {
        size_t size = MIN(HASH_PIECE, map->size - at);
        ok = EVP_DigestUpdate(context, map->bytes + at, size);
        file_map_forget(map->bytes + at, size);
    }
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    ok = ok && EVP_DigestFinal_ex(context, digest, &length);
    EVP_MD_CTX_free(context);
    for (size_t i = 0; i < length; i++)
        snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    return ok;
}

/* A file that does not match is deleted, and the status is BATON_ERROR_MODEL. */
static bool verify(const char *path, const hub_file *file, baton_error *error)
{
    file_map map;
    if (!file_map_open(&map, path, error))
        return false;
    char hex[SHA256_DIGITS + 1] = "";
    bool hashed = hash_content(&map, strlen(file->hash) == SHA1_DIGITS, hex);
    file_map_close(&map);
    if (!hashed)
        return error_set(error, BATON_ERROR_INTERNAL, "%s: OpenSSL could not hash it", path);
    if (strcmp(hex, file->hash) == 0)
        return true;
    unlink(path);
    return error_set(error, BATON_ERROR_MODEL,
                     "%s arrived damaged and was deleted: its hash is %s, not %s", file->path, hex,
                     file->hash);
}

/* ---- Downloading ---- */

static bool receive(const cached_repo *repo, const hub_file *file, const char *partial,
                    int descriptor, uint64_t have, baton_error *error)
{
    buffer url = {0};
    buffer_printf(&url, "%s/resolve/%s/", repo->url, repo->commit);
    hub_append_escaped(&url, file->path, "/");
    arrival model = {.path = partial, .name = file->path, .most_bytes = file->size};
    bool is_model = fnmatch("*.gguf", file->path, 0) == 0 && !quants_is_side_file(file->path);
    progress bar;
    progress_start(&bar, file->path, have, file->size);
    bool ok =
        (!url.failed || error_no_memory(error)) &&
        hub_get_file(repo->client, url.bytes, descriptor, have, &(remote_file){.size = file->size},
                     is_model ? &model : NULL, &bar, error);
    buffer_free(&url);
    return ok;
}

/* The blob gets its name last, so that a blob is always whole, even after a power cut. */
static bool download(const cached_repo *repo, const hub_file *file, const cache_file_paths *at,
                     baton_error *error)
{
    if (disk_size(at->partial) > file->size && unlink(at->partial) != 0)
        return disk_fail(at->partial, error);
    int descriptor = disk_open_for_append(at->partial, error);
    if (descriptor < 0)
        return false;
    uint64_t have = disk_size(at->partial);
    bool ok = (have == file->size || receive(repo, file, at->partial, descriptor, have, error)) &&
              verify(at->partial, file, error) &&
              (fsync(descriptor) == 0 || disk_fail(at->partial, error));
    close(descriptor);
    return ok && (rename(at->partial, at->blob) == 0 || disk_fail(at->blob, error));
}

static bool add_blob(const cached_repo *repo, const hub_file *file, const cache_file_paths *at,
                     baton_error *error)
{
    int lock = disk_lock(at->lock, error);
    if (lock < 0)
        return false;
    bool resuming = disk_size(at->partial) > 0;
    bool ok = is_usable(at->blob, file, at) || download(repo, file, at, error);
    if (!ok && resuming && error->status == BATON_ERROR_MODEL) {
        log_line(LOG_WARNING, "%s; starting it again", error->message);
        ok = download(repo, file, at, error);
    }
    close(lock);
    return ok;
}

bool cache_files_add(const cached_repo *repo, const hub_file *file, baton_error *error)
{
    cache_file_paths at;
    if (!cache_files_find(repo, file, &at, error) || !cache_files_check(repo, file, error))
        return false;
    if (is_usable(at.link, file, &at))
        return true;
    if (!is_usable(at.blob, file, &at) && !add_blob(repo, file, &at, error))
        return false;
    buffer target = {0};
    for (const char *slash = file->path; (slash = strchr(slash, '/')); slash++)
        buffer_append_string(&target, "../");
    buffer_printf(&target, "../../blobs/%s", file->hash);
    bool ok = (!target.failed || error_no_memory(error)) && disk_link(at.link, target.bytes, error);
    buffer_free(&target);
    return ok;
}

bool cache_files_carry_over(const cached_repo *repo, const hub_listing *listing,
                            const char *older_commit, baton_error *error)
{
    cached_repo older = *repo;
    older.commit = older_commit;
    json_object_iter entry;
    json_object_object_foreachC(listing->files, entry)
    {
        hub_file file;
        cache_file_paths at;
        if (listing_find(listing, entry.key, &file) && cache_files_find(&older, &file, &at, NULL) &&
            disk_is_same(at.link, at.blob) && is_usable(at.blob, &file, &at) &&
            !cache_files_add(repo, &file, error))
            return false;
    }
    return true;
}

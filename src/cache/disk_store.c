#include "cache/disk_store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/numeric.h"

#define SUBFOLDER "kv"
#define KEY_DIGITS (2 * sizeof(digest))
#define ENTRY_SUFFIX ".kv"
#define DRAFT_SUFFIX ".tmp"
#define ABANDONED_NS (60 * SECOND_NS) /* A draft this old has lost its writer. */
#define ALLOWANCE_SHARE 16            /* Of the limit, written between two measurements. */

typedef struct {
    char magic[8];
    uint32_t version;
    uint32_t size;
    digest key;
    baton_token tokens[PAGE_TOKENS];
    XXH128_canonical_t checksum; /* Of the bytes that follow. */
} file_header;

typedef struct {
    char text[KEY_DIGITS + sizeof DRAFT_SUFFIX];
} file_name;

static file_name name_of(digest key, const char *suffix)
{
    file_name name;
    for (size_t i = 0; i < sizeof key.bytes; i++)
        snprintf(name.text + 2 * i, 3, "%02x", key.bytes[i]);
    snprintf(name.text + KEY_DIGITS, sizeof DRAFT_SUFFIX, "%s", suffix);
    return name;
}

static bool name_is(const char *name, const char *suffix)
{
    return strspn(name, "0123456789abcdef") == KEY_DIGITS && strcmp(name + KEY_DIGITS, suffix) == 0;
}

static bool fail(baton_error *error)
{
    return error_set(error, BATON_ERROR_IO, "%s", strerror(errno));
}

/* ---- The folder ---- */

static bool folder_check(int folder, baton_error *error)
{
    struct stat status;
    if (folder < 0 || fstat(folder, &status) != 0)
        return fail(error);
    if (status.st_uid != geteuid())
        return error_set(error, BATON_ERROR_IO, "belongs to another user");
    if (status.st_mode & (S_IWGRP | S_IWOTH))
        return error_set(error, BATON_ERROR_IO, "others can write to it; run chmod go-w on it");
    return true;
}

/* Whatever fails here shows when the folder is opened. */
static void folders_make(const char *path)
{
    char partial[PATH_MAX];
    for (size_t end = 1; end <= strlen(path) && end < sizeof partial; end++) {
        if (path[end] != '/' && path[end] != '\0')
            continue;
        snprintf(partial, sizeof partial, "%.*s", (int)end, path);
        mkdir(partial, 0700);
    }
}

/* -1 on failure. Every later call goes through the descriptor, so the folder that was checked
 * cannot be swapped for another. */
static int folder_open(const char *path, baton_error *error)
{
    int outer = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int inner = -1;
    if (!folder_check(outer, error)) {
        error_prepend(error, "%s", path);
    } else {
        if (mkdirat(outer, SUBFOLDER, 0700) == 0 || errno == EEXIST)
            inner = openat(outer, SUBFOLDER, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (!folder_check(inner, error)) {
            error_prepend(error, "%s/" SUBFOLDER, path);
            if (inner >= 0)
                close(inner);
            inner = -1;
        }
    }
    if (outer >= 0)
        close(outer);
    return inner;
}

bool disk_store_open(disk_store *store, const char *path, uint64_t limit_bytes, baton_error *error)
{
    *store = (disk_store){.folder = -1, .limit_bytes = limit_bytes};
    if (getentropy(&store->draft, sizeof store->draft) != 0)
        return fail(error);
    folders_make(path);
    store->folder = folder_open(path, error);
    return store->folder >= 0;
}

void disk_store_close(disk_store *store)
{
    if (store->folder >= 0)
        close(store->folder);
}

/* ---- Listing and trimming ---- */

typedef struct {
    file_name name;
    uint64_t bytes;
    int64_t used_ns;
} listed_file;

typedef struct {
    listed_file *files;
    size_t count;
    size_t capacity;
    uint64_t bytes;
} listing;

/* Only regular files with names of our making. Free `files` either way. */
static bool folder_list(int folder, listing *out, baton_error *error)
{
    *out = (listing){0};
    int own = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *reader = own < 0 ? NULL : fdopendir(own);
    if (!reader) {
        fail(error);
        if (own >= 0)
            close(own);
        return false;
    }
    bool ok = true;
    for (const struct dirent *item; ok && (item = readdir(reader));) {
        struct stat status;
        if (!(name_is(item->d_name, ENTRY_SUFFIX) || name_is(item->d_name, DRAFT_SUFFIX)) ||
            fstatat(folder, item->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
            !S_ISREG(status.st_mode))
            continue;
        listed_file file = {.bytes = status.st_size, .used_ns = file_stamp_of(&status).modified_ns};
        memcpy(file.name.text, item->d_name, strlen(item->d_name));
        ok = array_reserve(&out->files, &out->capacity, out->count + 1, sizeof file);
        if (ok)
            out->files[out->count++] = file;
        out->bytes += file.bytes;
    }
    closedir(reader);
    return ok || error_no_memory(error);
}

static int compare_uses(const void *left, const void *right)
{
    int64_t a = ((const listed_file *)left)->used_ns;
    int64_t b = ((const listed_file *)right)->used_ns;
    return (a > b) - (a < b);
}

/* Removes abandoned drafts, and the least recently used entries until `bytes` at most are left. */
static void folder_trim(int folder, listing *all, uint64_t bytes)
{
    int64_t abandoned_ns = clock_date_ns() - ABANDONED_NS;
    if (all->count > 0)
        qsort(all->files, all->count, sizeof *all->files, compare_uses);
    for (size_t i = 0; i < all->count; i++) {
        const listed_file *file = &all->files[i];
        bool is_draft = name_is(file->name.text, DRAFT_SUFFIX);
        if (is_draft ? file->used_ns < abandoned_ns : all->bytes > bytes) {
            unlinkat(folder, file->name.text, 0);
            all->bytes -= file->bytes;
        }
    }
}

/* We take at most half of the space that we could. Room is made for two allowances, so that the
 * limit also holds while another process spends its own. */
static bool allowance_renew(disk_store *store, uint64_t wanted, baton_error *error)
{
    listing all;
    struct statvfs disk;
    uint64_t limit = store->limit_bytes;
    bool ok = folder_list(store->folder, &all, error);
    if (fstatvfs(store->folder, &disk) == 0 && disk.f_blocks > 0)
        limit = MIN(limit, (all.bytes + (uint64_t)disk.f_bavail * disk.f_frsize) / 2);
    if (ok && wanted > limit)
        ok = error_set(error, BATON_ERROR_IO, "the disk, or the size limit, leaves no room");
    if (ok) {
        store->allowance_bytes = MAX(limit / ALLOWANCE_SHARE, wanted);
        folder_trim(store->folder, &all, limit - MIN(limit, 2 * store->allowance_bytes));
    }
    free(all.files);
    return ok;
}

bool disk_store_survey(const char *path, bool clear, baton_cache_usage *usage, baton_error *error)
{
    char inner[PATH_MAX];
    *usage = (baton_cache_usage){0};
    snprintf(inner, sizeof inner, "%s/" SUBFOLDER, path);
    if (access(inner, F_OK) != 0 && errno == ENOENT)
        return true;
    int folder = folder_open(path, error);
    if (folder < 0)
        return false;
    listing all;
    bool ok = folder_list(folder, &all, error);
    for (size_t i = 0; ok && clear && i < all.count; i++)
        ok = unlinkat(folder, all.files[i].name.text, 0) == 0 || errno == ENOENT || fail(error);
    *usage = (baton_cache_usage){.files = all.count, .bytes = all.bytes};
    free(all.files);
    close(folder);
    return ok || error_context(error, "%s", inner);
}

/* ---- Entries ---- */

static file_header header_of(const disk_entry *entry)
{
    file_header header = {"batonkv", DISK_FORMAT_VERSION, entry->size, .key = entry->key};
    if (entry->tokens)
        memcpy(header.tokens, entry->tokens, sizeof header.tokens);
    XXH128_canonicalFromHash(&header.checksum, XXH3_128bits(entry->bytes, entry->size));
    return header;
}

/* Nothing in the file is interpreted: its header must be the one that we would write. */
static bool entry_load(int file, const disk_entry *entry)
{
    struct stat status;
    file_header found;
    if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode) ||
        (uint64_t)status.st_size != sizeof found + entry->size ||
        !file_read_at(file, &found, sizeof found, 0) ||
        !file_read_at(file, entry->bytes, entry->size, sizeof found))
        return false;
    file_header expected = header_of(entry);
    return memcmp(&found, &expected, sizeof found) == 0;
}

disk_outcome disk_store_read(const disk_store *store, const disk_entry *entry)
{
    int file = openat(store->folder, name_of(entry->key, ENTRY_SUFFIX).text,
                      O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return errno == ENOENT ? DISK_ABSENT : DISK_REJECTED;
    bool whole = entry_load(file, entry);
    close(file);
    return whole ? DISK_DONE : DISK_REJECTED;
}

bool disk_store_touch(const disk_store *store, const disk_entry *entry)
{
    struct timespec used = {entry->used_ns / SECOND_NS, entry->used_ns % SECOND_NS};
    return utimensat(store->folder, name_of(entry->key, ENTRY_SUFFIX).text,
                     (struct timespec[]){used, used}, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool write_all(int file, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = write(file, (const char *)bytes + done, size - done);
        if (count < 0 && errno != EINTR)
            return false;
        done += MAX(count, 0);
    }
    return true;
}

bool disk_store_write(disk_store *store, const disk_entry *entry, baton_error *error)
{
    uint64_t bytes = sizeof(file_header) + entry->size;
    if (bytes > store->allowance_bytes && !allowance_renew(store, bytes, error))
        return false;
    store->allowance_bytes -= bytes;

    file_name draft = name_of(store->draft, DRAFT_SUFFIX);
    file_name name = name_of(entry->key, ENTRY_SUFFIX);
    int file = openat(store->folder, draft.text,
                      O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (file < 0)
        return fail(error);
    file_header header = header_of(entry);
    bool ok = write_all(file, &header, sizeof header) && write_all(file, entry->bytes, entry->size);
    ok = close(file) == 0 && ok &&
         renameat(store->folder, draft.text, store->folder, name.text) == 0;
    if (ok) {
        disk_store_touch(store, entry);
    } else {
        fail(error);
        unlinkat(store->folder, draft.text, 0);
    }
    return ok;
}

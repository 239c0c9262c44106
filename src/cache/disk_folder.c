#include "cache/disk_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/numeric.h"
#include "base/os/file_map.h"

#define SUBFOLDER "kv"
#define DIGITS "0123456789abcdef"
#define NAME_DIGITS (2 * sizeof(digest))
#define ABANDONED_NS (60 * SECOND_NS) /* A draft this old has lost its writer. */
#define ALLOWANCE_SHARE 16            /* Of the limit, written between two measurements. */

typedef enum {
    FILE_FOREIGN = 0,
    FILE_ENTRY = 1,
    FILE_DRAFT = 2,
    FILE_PLAIN = 4, /* An entry or a draft of format 1. */
    FILE_ANY = FILE_ENTRY | FILE_DRAFT | FILE_PLAIN,
} file_kind;

file_name file_name_of(digest name, const char *suffix)
{
    file_name out;
    for (size_t i = 0; i < NAME_DIGITS; i++)
        out.text[i] = DIGITS[(name.bytes[i / 2] >> (i % 2 ? 0 : 4)) & 15];
    snprintf(out.text + NAME_DIGITS, sizeof out.text - NAME_DIGITS, "%s", suffix);
    return out;
}

static file_kind kind_of(const char *name)
{
    static const struct {
        const char *suffix;
        file_kind kind;
    } kinds[] = {{ENTRY_SUFFIX, FILE_ENTRY},
                 {DRAFT_SUFFIX, FILE_DRAFT},
                 {".kv", FILE_PLAIN},
                 {".tmp", FILE_PLAIN}};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (strspn(name, DIGITS) == NAME_DIGITS && strcmp(name + NAME_DIGITS, kinds[i].suffix) == 0)
            return kinds[i].kind;
    }
    return FILE_FOREIGN;
}

static bool fail(baton_error *error)
{
    return error_set(error, BATON_ERROR_IO, "%s", strerror(errno));
}

/* ---- Listing and trimming ---- */

typedef struct {
    file_name name;
    file_kind kind;
    uint64_t bytes;
    int64_t used_ns;
} listed_file;

typedef struct {
    listed_file *files;
    size_t count;
    size_t capacity;
    uint64_t bytes;
} listing;

/* Free `files` either way. */
static bool folder_list(int folder, file_kind kinds, listing *out, baton_error *error)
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
        file_kind kind = kind_of(item->d_name);
        if (!(kind & kinds) || fstatat(folder, item->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
            !S_ISREG(status.st_mode))
            continue;
        listed_file file = {
            .kind = kind, .bytes = status.st_size, .used_ns = file_stamp_of(&status).modified_ns};
        memcpy(file.name.text, item->d_name, strlen(item->d_name));
        ok = array_reserve(&out->files, &out->capacity, out->count + 1, sizeof file);
        if (ok)
            out->files[out->count++] = file;
        out->bytes += file.bytes;
    }
    closedir(reader);
    return ok || error_no_memory(error);
}

static bool files_remove(int folder, const listing *all, baton_error *error)
{
    bool ok = true;
    for (size_t i = 0; i < all->count; i++) {
        if (unlinkat(folder, all->files[i].name.text, 0) != 0 && errno != ENOENT)
            ok = fail(error);
    }
    return ok;
}

static int compare_uses(const void *left, const void *right)
{
    int64_t a = ((const listed_file *)left)->used_ns;
    int64_t b = ((const listed_file *)right)->used_ns;
    return (a > b) - (a < b);
}

/* After the clock has been set back, files from what is now the future would outlast all that are
 * written until then. They are dated now instead, in their order. */
static void dates_mend(int folder, listing *all, int64_t now_ns)
{
    for (size_t i = all->count; i-- > 0 && all->files[i].used_ns > now_ns + ABANDONED_NS;) {
        int64_t used_ns = now_ns - (int64_t)(all->count - i) * DATE_STEP_NS;
        disk_file_date(folder, all->files[i].name, used_ns);
    }
}

/* Removes files of format 1, abandoned drafts, and the least recently used entries until `bytes` at
 * most are left. */
static void folder_trim(int folder, listing *all, uint64_t bytes)
{
    int64_t now_ns = clock_date_ns();
    if (all->count > 0)
        qsort(all->files, all->count, sizeof *all->files, compare_uses);
    dates_mend(folder, all, now_ns);
    for (size_t i = 0; i < all->count; i++) {
        const listed_file *file = &all->files[i];
        if (file->kind == FILE_PLAIN ||
            (file->kind == FILE_DRAFT ? file->used_ns < now_ns - ABANDONED_NS
                                      : all->bytes > bytes)) {
            unlinkat(folder, file->name.text, 0);
            all->bytes -= file->bytes;
        }
    }
}

/* We take at most half of the space that we could. Room is made for two allowances, so that the
 * limit also holds while another process spends its own. */
static bool allowance_renew(disk_folder *folder, uint64_t wanted, baton_error *error)
{
    listing all;
    struct statvfs disk;
    uint64_t limit = folder->limit_bytes;
    bool ok = folder_list(folder->descriptor, FILE_ANY, &all, error);
    if (fstatvfs(folder->descriptor, &disk) == 0 && disk.f_blocks > 0)
        limit = MIN(limit, (all.bytes + (uint64_t)disk.f_bavail * disk.f_frsize) / 2);
    if (ok && wanted > limit)
        ok = error_set(error, BATON_ERROR_IO, "the disk, or the size limit, leaves no room");
    if (ok) {
        folder->allowance_bytes = MAX(limit / ALLOWANCE_SHARE, wanted);
        folder_trim(folder->descriptor, &all, limit - MIN(limit, 2 * folder->allowance_bytes));
    }
    free(all.files);
    return ok;
}

bool disk_folder_reserve(disk_folder *folder, uint64_t bytes, baton_error *error)
{
    if (bytes > folder->allowance_bytes && !allowance_renew(folder, bytes, error))
        return false;
    folder->allowance_bytes -= bytes;
    return true;
}

bool disk_file_date(int folder, file_name name, int64_t used_ns)
{
    struct timespec used = {used_ns / SECOND_NS, used_ns % SECOND_NS};
    return utimensat(folder, name.text, (struct timespec[]){used, used}, AT_SYMLINK_NOFOLLOW) == 0;
}

/* ---- Opening ---- */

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

/* -1 on failure. */
static int folder_find(const char *path, bool make, baton_error *error)
{
    if (make && !file_exists(path))
        folders_make(path);
    int outer = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int inner = -1;
    if (!folder_check(outer, error)) {
        error_prepend(error, "%s", path);
    } else {
        if (!make || mkdirat(outer, SUBFOLDER, 0700) == 0 || errno == EEXIST)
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

static bool folder_is_same(int one, int other)
{
    struct stat a, b;
    return fstat(one, &a) == 0 && fstat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

bool disk_folder_follow(disk_folder *folder, bool make, baton_error *error)
{
    int found = folder_find(folder->path, make, error);
    if (found < 0)
        return false;
    if (folder->descriptor >= 0) {
        if (!folder_is_same(folder->descriptor, found))
            folder->allowance_bytes = 0;
        close(folder->descriptor);
    }
    folder->descriptor = found;
    return true;
}

/* It must name the same place after the program has changed its working folder. */
static char *path_anchor(const char *path)
{
    char here[PATH_MAX];
    if (path[0] == '/' || path[0] == '\0' || !getcwd(here, sizeof here))
        return strdup(path);
    buffer whole = {0};
    buffer_printf(&whole, "%s/%s", here, path);
    if (whole.failed)
        buffer_free(&whole);
    return whole.bytes;
}

bool disk_folder_open(disk_folder *folder, const char *path, uint64_t limit_bytes,
                      baton_error *error)
{
    *folder = (disk_folder){path_anchor(path), .descriptor = -1, .limit_bytes = limit_bytes};
    return folder->path ? disk_folder_follow(folder, true, error) : error_no_memory(error);
}

void disk_folder_close(disk_folder *folder)
{
    if (folder->descriptor >= 0)
        close(folder->descriptor);
    free(folder->path);
}

/* ---- Without opening ---- */

static bool survey(const char *path, file_kind kinds, bool clear, baton_cache_usage *usage,
                   baton_error *error)
{
    char inner[PATH_MAX];
    *usage = (baton_cache_usage){0};
    snprintf(inner, sizeof inner, "%s/" SUBFOLDER, path);
    if (access(inner, F_OK) != 0 && errno == ENOENT)
        return true;
    int folder = folder_find(path, false, error);
    if (folder < 0)
        return false;
    listing all;
    bool ok =
        folder_list(folder, kinds, &all, error) && (!clear || files_remove(folder, &all, error));
    *usage = (baton_cache_usage){.files = all.count, .bytes = all.bytes};
    free(all.files);
    close(folder);
    return ok || error_context(error, "%s", inner);
}

bool disk_folder_survey(const char *path, bool clear, baton_cache_usage *usage, baton_error *error)
{
    return survey(path, FILE_ANY, clear, usage, error);
}

void disk_folder_remove_plain(const char *path)
{
    baton_cache_usage found;
    baton_error error;
    if (!survey(path, FILE_PLAIN, true, &found, &error) && found.files > 0)
        log_line(LOG_WARNING, "cannot remove the unencrypted prompts of an earlier version: %s",
                 error.message);
}

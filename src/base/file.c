#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numeric.h"
#include "base/os/pages.h"
#include "base/poison.h"
#include "base/utf8.h"

static bool fail(const char *path, baton_error *error)
{
    return error_set(error, BATON_ERROR_IO, "%s: %s", path, strerror(errno));
}

file_stamp file_stamp_of(const struct stat *status)
{
    return (file_stamp){
        status->st_dev, status->st_ino, status->st_size,
        (int64_t)((uint64_t)status->st_mtim.tv_sec * SECOND_NS + status->st_mtim.tv_nsec),
        (int64_t)((uint64_t)status->st_ctim.tv_sec * SECOND_NS + status->st_ctim.tv_nsec)};
}

/* -1 on failure. O_NONBLOCK keeps a named pipe from hanging the open. */
static int open_regular(const char *path, file_stamp *stamp, baton_error *error)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) {
        fail(path, error);
        return -1;
    }
    struct stat status;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
        error_set(error, BATON_ERROR_IO, "%s: is not a regular file", path);
        close(descriptor);
        return -1;
    }
    *stamp = file_stamp_of(&status);
    return descriptor;
}

/* What follows the file in its last page. */
static size_t slack_bytes(const file_map *map)
{
    return round_up(map->size, (size_t)sysconf(_SC_PAGESIZE)) - map->size;
}

bool file_map_open(file_map *map, const char *path, baton_error *error)
{
    *map = (file_map){0};
    file_stamp stamp;
    int descriptor = open_regular(path, &stamp, error);
    if (descriptor < 0)
        return false;
    size_t size = stamp.size;
    void *bytes = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : NULL;
    bool ok = bytes != MAP_FAILED || fail(path, error);
    if (!ok || !bytes) {
        close(descriptor);
        return ok;
    }
    *map = (file_map){bytes, size, descriptor, stamp, map_guard_add(bytes, size)};
    poison_set(map->bytes + size, slack_bytes(map));
    if (map->guard)
        return true;
    file_map_close(map);
    return error_no_memory(error);
}

void file_map_close(file_map *map)
{
    if (map->guard)
        map_guard_remove(map->guard);
    if (map->bytes) {
        poison_clear(map->bytes + map->size, slack_bytes(map));
        munmap((void *)map->bytes, map->size);
        close(map->descriptor);
    }
    *map = (file_map){0};
}

bool file_map_is_unchanged(const file_map *map)
{
    struct stat status;
    if (!map->bytes || fstat(map->descriptor, &status) != 0)
        return false;
    file_stamp now = file_stamp_of(&status);
    return memcmp(&now, &map->stamp, sizeof now) == 0;
}

bool file_map_is_intact(const file_map *map)
{
    struct stat status;
    if (!map->bytes)
        return true;
    if (map_guard_tripped(map->guard) || fstat(map->descriptor, &status) != 0)
        return false;
    file_stamp now = file_stamp_of(&status);
    return now.size == map->stamp.size && now.modified_ns == map->stamp.modified_ns;
}

void file_map_forget(const void *bytes, size_t size)
{
    pages_discard((void *)bytes, size);
}

/* Reads to the end, since files under /proc and /sys do not report their size. */
static bool read_all(int descriptor, size_t size, const char *path, buffer *out, baton_error *error)
{
    for (size_t room = size + 1; buffer_reserve(out, room); room = 4096) {
        ssize_t count = read(descriptor, out->bytes + out->length, room);
        if (count == 0)
            return true;
        if (count < 0 && errno != EINTR)
            return fail(path, error);
        out->length += count < 0 ? 0 : (size_t)count;
    }
    return error_set(error, BATON_ERROR_MEMORY, "%s: is too large to read into memory", path);
}

bool file_read(const char *path, buffer *out, baton_error *error)
{
    file_stamp stamp;
    int descriptor = open_regular(path, &stamp, error);
    if (descriptor < 0)
        return false;
    bool ok = read_all(descriptor, stamp.size, path, out, error);
    close(descriptor);
    return ok;
}

bool file_read_text(const char *path, buffer *out, baton_error *error)
{
    if (!file_read(path, out, error))
        return false;
    utf8_from_utf16(out);
    if (out->failed)
        return error_no_memory(error);
    if (utf8_looks_wide(out->bytes, out->length))
        return error_invalid(error, NULL, "%s: is UTF-16 or UTF-32; save it as UTF-8", path);
    if (memchr(out->bytes, 0, out->length))
        return error_invalid(error, NULL, "%s: holds a NUL, so it is not UTF-8 text", path);
    utf8_tidy(out);
    return true;
}

bool file_read_at(int descriptor, void *bytes, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count =
            pread(descriptor, (char *)bytes + done, size - done, (off_t)(offset + done));
        if (count == 0 || (count < 0 && errno != EINTR))
            return false;
        done += MAX(count, 0);
    }
    return true;
}

bool file_exists(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0;
}

bool file_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool file_write_all(int descriptor, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = write(descriptor, (const char *)bytes + done, size - done);
        if (count < 0 && errno != EINTR)
            return false;
        done += MAX(count, 0);
    }
    return true;
}

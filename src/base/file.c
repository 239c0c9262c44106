#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/numeric.h"

static bool fail(const char *path, baton_error *error)
{
    return error_set(error, BATON_ERROR_IO, "%s: %s", path, strerror(errno));
}

/* -1 on failure. O_NONBLOCK keeps a named pipe from hanging the open. */
static int open_regular(const char *path, size_t *size, baton_error *error)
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
    *size = (size_t)status.st_size;
    return descriptor;
}

bool file_map_open(file_map *map, const char *path, baton_error *error)
{
    *map = (file_map){0};
    size_t size;
    int descriptor = open_regular(path, &size, error);
    if (descriptor < 0)
        return false;
    void *bytes = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : NULL;
    bool ok = bytes != MAP_FAILED || fail(path, error);
    close(descriptor);
    if (ok)
        *map = (file_map){bytes, size};
    return ok;
}

void file_map_close(file_map *map)
{
    if (map->bytes)
        munmap((void *)map->bytes, map->size);
    *map = (file_map){0};
}

void file_map_forget(const void *bytes, size_t size)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t skipped = round_up((uintptr_t)bytes, page) - (uintptr_t)bytes;
    if (size >= skipped + page)
        madvise((char *)bytes + skipped, (size - skipped) / page * page, MADV_DONTNEED);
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
    size_t size;
    int descriptor = open_regular(path, &size, error);
    if (descriptor < 0)
        return false;
    bool ok = read_all(descriptor, size, path, out, error);
    close(descriptor);
    return ok;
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

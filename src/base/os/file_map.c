#include "base/os/file_map.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/numeric.h"
#include "base/os/pages.h"
#include "base/poison.h"

file_stamp file_stamp_of(const struct stat *status)
{
    return (file_stamp){
        status->st_dev, status->st_ino, status->st_size,
        (int64_t)((uint64_t)status->st_mtim.tv_sec * SECOND_NS + status->st_mtim.tv_nsec),
        (int64_t)((uint64_t)status->st_ctim.tv_sec * SECOND_NS + status->st_ctim.tv_nsec)};
}

/* What follows the file in its last page. */
static size_t slack_bytes(const file_map *map)
{
    return round_up(map->size, (size_t)sysconf(_SC_PAGESIZE)) - map->size;
}

bool file_map_open(file_map *map, const char *path, baton_error *error)
{
    *map = (file_map){0};
    struct stat status;
    int descriptor = file_open_regular(path, &status, error);
    if (descriptor < 0)
        return false;
    file_stamp stamp = file_stamp_of(&status);
    size_t size = stamp.size;
    void *bytes = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : NULL;
    bool ok =
        bytes != MAP_FAILED || error_set(error, BATON_ERROR_IO, "%s: %s", path, strerror(errno));
    if (!ok || !bytes) {
        close(descriptor);
        return ok;
    }
    *map = (file_map){bytes, size, descriptor, stamp, map_guard_add(bytes, size, descriptor)};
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

int file_map_open_uncached(const file_map *map)
{
#ifdef __linux__
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", map->descriptor);
    return map->bytes ? open(path, O_RDONLY | O_DIRECT | O_CLOEXEC) : -1;
#else
    (void)map;
    return -1;
#endif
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

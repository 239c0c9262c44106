/* Mapped files, and the stamps that show whether a file has changed. Every error names the path. */
#pragma once

#include <sys/stat.h>

#include "base/error.h"
#include "base/os/map_guard.h"

#define UNCACHED_ALIGNMENT 4096

/* It differs after any change to the file. No padding, so its bytes can be compared. */
typedef struct {
    uint64_t device;
    uint64_t inode;
    uint64_t size;
    int64_t modified_ns;
    int64_t changed_ns;
} file_stamp;

file_stamp file_stamp_of(const struct stat *status);

typedef struct {
    const uint8_t *bytes; /* NULL for an empty file. */
    size_t size;
    int descriptor;   /* Open as long as there are bytes. */
    file_stamp stamp; /* When it was mapped. */
    map_guard *guard;
} file_map;

/* Maps a regular file, read-only. */
bool file_map_open(file_map *map, const char *path, baton_error *error);
void file_map_close(file_map *map);
/* A second descriptor, for the caller to close, whose reads bypass the page cache. They may fail
 * unless their address, offset and size are multiples of UNCACHED_ALIGNMENT. -1 if the system or
 * the file system has no such thing. */
int file_map_open_uncached(const file_map *map);
/* Whether its whole stamp is as it was. */
bool file_map_is_unchanged(const file_map *map);
/* Whether all that has been read from it so far was what it held when it was mapped. Renaming,
 * deleting or replacing the file does it no harm; writing to it does. */
bool file_map_is_intact(const file_map *map);
/* Stops the whole pages in this part of a mapped file counting as our memory. They stay
 * readable. Never pass it anything but a mapped file. */
void file_map_forget(const void *bytes, size_t size);

/* Reading files. Every error names the path. */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"
#include "base/os/map_guard.h"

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
/* Whether its whole stamp is as it was. */
bool file_map_is_unchanged(const file_map *map);
/* Whether all that has been read from it so far was what it held when it was mapped. Renaming,
 * deleting or replacing the file does it no harm; writing to it does. */
bool file_map_is_intact(const file_map *map);
/* Stops the whole pages in this part of a mapped file counting as our memory. They stay
 * readable. Never pass it anything but a mapped file. */
void file_map_forget(const void *bytes, size_t size);

/* Appends a whole regular file. */
bool file_read(const char *path, buffer *out, baton_error *error);
/* Reads what a person may have saved into an empty buffer, without its byte order mark and with
 * "\n" for every line end. UTF-16 with its mark becomes UTF-8. Any other NUL is refused, so the
 * result is a C string. */
bool file_read_text(const char *path, buffer *out, baton_error *error);
/* False unless all `size` bytes are there. */
bool file_read_at(int descriptor, void *bytes, size_t size, uint64_t offset);
/* False, with errno set, unless all `size` bytes are written. */
bool file_write_all(int descriptor, const void *bytes, size_t size);
/* Both follow symbolic links. */
bool file_exists(const char *path);
bool file_is_folder(const char *path);

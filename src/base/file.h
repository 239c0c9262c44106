/* Reading files. Every error names the path. */
#pragma once

#include "base/buffer.h"

typedef struct {
    const uint8_t *bytes; /* NULL for an empty file. */
    size_t size;
} file_map;

/* Maps a regular file, read-only. */
bool file_map_open(file_map *map, const char *path, baton_error *error);
void file_map_close(file_map *map);
/* Stops the whole pages in this part of a mapped file counting as our memory. They stay
 * readable. Never pass it anything but a mapped file. */
void file_map_forget(const void *bytes, size_t size);

/* Appends a whole regular file. */
bool file_read(const char *path, buffer *out, baton_error *error);
/* Both follow symbolic links. */
bool file_exists(const char *path);
bool file_is_folder(const char *path);

/* Reading files. Every error names the path. */
#pragma once

#include <sys/stat.h>

#include "base/arena.h"
#include "base/buffer.h"

/* A descriptor to read from, or -1. */
int file_open_regular(const char *path, struct stat *status, baton_error *error);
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
/* Links are not resolved: a file in the Hugging Face cache finds its other parts by its name. NULL
 * without memory. */
char *path_make_absolute(arena *memory, const char *path);

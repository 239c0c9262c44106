/* Growable bytes and arrays. Not thread-safe. */
#pragma once

#include "base/error.h"

/* Start from {0}. A failed allocation sets `failed` and makes later appends do nothing, so a
 * writer checks once, at the end. */
typedef struct {
    char *bytes; /* NULL until the first append; from then on followed by a NUL. */
    size_t length;
    size_t capacity;
    bool failed;
} buffer;

/* Makes room for `extra` more bytes and a NUL. */
bool buffer_reserve(buffer *out, size_t extra);
void buffer_append(buffer *out, const void *bytes, size_t length);
void buffer_append_string(buffer *out, const char *string);
void buffer_append_byte(buffer *out, char byte);
void buffer_printf(buffer *out, const char *format, ...) PRINTF_LIKE(2, 3);
/* Keeps the first `length` bytes, and the memory. */
void buffer_truncate(buffer *out, size_t length);
/* The contents as a C string; never NULL. */
const char *buffer_string(const buffer *out);
void buffer_free(buffer *out);

/* Grows a malloc'd array to at least `count` items; `items` is the address of its pointer.
 * On failure the array is unchanged. */
bool array_reserve(void *items, size_t *capacity, size_t count, size_t item_size);

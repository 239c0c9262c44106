/* A view of bytes that something else owns. No NUL need follow them, and they may hold one. */
#pragma once

#include <string.h>

#include "base/buffer.h"

typedef struct {
    const char *bytes;
    size_t length;
} slice;

static inline slice slice_of(const buffer *text)
{
    return (slice){buffer_string(text), text->length};
}

static inline slice slice_of_string(const char *string)
{
    return (slice){string, strlen(string)};
}

static inline slice slice_from(slice text, size_t start)
{
    return (slice){text.bytes + start, text.length - start};
}

static inline bool slice_equals(slice a, slice b)
{
    return a.length == b.length && (a.length == 0 || memcmp(a.bytes, b.bytes, a.length) == 0);
}

static inline bool slice_is(slice text, const char *string)
{
    return slice_equals(text, slice_of_string(string));
}

/* How many bytes at the start, or at the end, are among `set`. */
size_t slice_span(slice text, const char *set);
size_t slice_span_back(slice text, const char *set);
/* Without the bytes at both ends that are among `set`. */
slice slice_trim(slice text, const char *set);

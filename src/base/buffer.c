#include "base/buffer.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool array_reserve(void *items, size_t *capacity, size_t count, size_t item_size)
{
    if (count <= *capacity)
        return true;
    if (count > SIZE_MAX / 2 / item_size)
        return false;
    size_t grown = *capacity < 8 ? 16 : *capacity * 2;
    if (grown < count)
        grown = count;
    void *memory;
    memcpy(&memory, items, sizeof memory);
    memory = realloc(memory, grown * item_size);
    if (!memory)
        return false;
    memcpy(items, &memory, sizeof memory);
    *capacity = grown;
    return true;
}

bool buffer_reserve(buffer *out, size_t extra)
{
    if (out->failed || extra >= SIZE_MAX - out->length ||
        !array_reserve(&out->bytes, &out->capacity, out->length + extra + 1, 1)) {
        out->failed = true;
        return false;
    }
    out->bytes[out->length] = '\0';
    return true;
}

void buffer_append(buffer *out, const void *bytes, size_t length)
{
    if (!buffer_reserve(out, length) || length == 0)
        return;
    memcpy(out->bytes + out->length, bytes, length);
    out->length += length;
    out->bytes[out->length] = '\0';
}

void buffer_append_string(buffer *out, const char *string)
{
    buffer_append(out, string, strlen(string));
}

void buffer_append_byte(buffer *out, char byte)
{
    buffer_append(out, &byte, 1);
}

void buffer_printf(buffer *out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0 || !buffer_reserve(out, (size_t)length)) {
        out->failed = true;
        return;
    }
    va_start(arguments, format);
    vsnprintf(out->bytes + out->length, (size_t)length + 1, format, arguments);
    va_end(arguments);
    out->length += (size_t)length;
}

void buffer_truncate(buffer *out, size_t length)
{
    assert(length <= out->length);
    out->length = length;
    if (out->bytes)
        out->bytes[length] = '\0';
}

const char *buffer_string(const buffer *out)
{
    return out->bytes ? out->bytes : "";
}

void buffer_free(buffer *out)
{
    free(out->bytes);
    *out = (buffer){0};
}

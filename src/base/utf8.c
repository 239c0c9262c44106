#include "base/utf8.h"

#include <iconv.h>
#include <stdlib.h>
#include <string.h>

size_t utf8_decode(const char *text, size_t length, int32_t *code_point)
{
    const uint8_t *bytes = (const uint8_t *)text;
    uint8_t lead = bytes[0];
    if (lead < 0xC2 || lead > 0xF4) {
        *code_point = lead < 0x80 ? lead : UTF8_INVALID;
        return 1;
    }
    size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    /* The second byte's range rules out overlong forms, surrogates and values past U+10FFFF. */
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    int32_t value = lead & (0x7F >> size);
    for (size_t i = 1; i < size; i++) {
        if (i == length || bytes[i] < low || bytes[i] > high) {
            *code_point = i == length ? UTF8_UNFINISHED : UTF8_INVALID;
            return i;
        }
        value = value << 6 | (bytes[i] & 0x3F);
        low = 0x80;
        high = 0xBF;
    }
    *code_point = value;
    return size;
}

size_t utf8_valid_length(const char *text, size_t length)
{
    size_t at = 0;
    while (at < length) {
        int32_t code_point;
        size_t size = utf8_decode(text + at, length - at, &code_point);
        if (code_point < 0)
            break;
        at += size;
    }
    return at;
}

size_t utf8_unfinished_length(const char *text, size_t length)
{
    for (size_t tail = 1; tail <= 3 && tail <= length; tail++) {
        int32_t code_point;
        utf8_decode(text + length - tail, tail, &code_point);
        if (code_point == UTF8_UNFINISHED)
            return tail;
    }
    return 0;
}

void utf8_append(buffer *out, int32_t code_point)
{
    static const uint8_t leads[] = {0, 0, 0xC0, 0xE0, 0xF0};
    size_t size = code_point < 0x80 ? 1 : code_point < 0x800 ? 2 : code_point < 0x10000 ? 3 : 4;
    uint8_t bytes[4];
    for (size_t i = size - 1; i > 0; i--) {
        bytes[i] = 0x80 | (code_point & 0x3F);
        code_point >>= 6;
    }
    bytes[0] = (uint8_t)(leads[size] | code_point);
    buffer_append(out, bytes, size);
}

void utf8_append_mended(buffer *out, const char *text, size_t length)
{
    while (length > 0) {
        size_t taken = utf8_valid_length(text, length);
        buffer_append(out, text, taken);
        if (taken < length) {
            int32_t ignored;
            taken += utf8_decode(text + taken, length - taken, &ignored);
            utf8_append(out, UTF8_REPLACEMENT);
        }
        text += taken;
        length -= taken;
    }
}

size_t utf8_bom_length(const char *text, size_t length)
{
    return length >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
}

bool utf8_looks_wide(const char *text, size_t length)
{
    return length >= 4 && (memcmp(text, "\xFF\xFE", 2) == 0 || memcmp(text, "\xFE\xFF", 2) == 0 ||
                           (!text[0] && !text[2]) || (!text[1] && !text[3]));
}

void utf8_tidy(buffer *text)
{
    char *bytes = text->bytes;
    size_t kept = 0;
    for (size_t at = utf8_bom_length(bytes, text->length); at < text->length; at++) {
        bool is_return = bytes[at] == '\r';
        bytes[kept++] = is_return ? '\n' : bytes[at];
        at += is_return && at + 1 < text->length && bytes[at + 1] == '\n';
    }
    buffer_truncate(text, kept);
}

void utf8_from_utf16(buffer *text)
{
    const char *start = buffer_string(text);
    bool is_marked = strncmp(start, "\xFF\xFE", 2) == 0 || strncmp(start, "\xFE\xFF", 2) == 0;
    size_t left = text->length, room = text->length / 2 * 3;
    char *narrow = is_marked ? malloc(room) : NULL, *in = text->bytes, *out = narrow;
    if (!narrow)
        return;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter != -1) {
        /* UTF-32 has the same mark, and converts to text with NULs. */
        if (iconv(converter, &in, &left, &out, &room) == 0 &&
            !memchr(narrow, 0, (size_t)(out - narrow))) {
            buffer_truncate(text, 0);
            buffer_append(text, narrow, (size_t)(out - narrow));
        }
        iconv_close(converter);
    }
    free(narrow);
}

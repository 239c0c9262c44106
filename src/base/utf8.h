/* Reading, writing and mending UTF-8. */
#pragma once

#include "base/buffer.h"

enum {
    UTF8_INVALID = -1,    /* No further bytes could make this a character. */
    UTF8_UNFINISHED = -2, /* The text ends inside what may still become one. */
    UTF8_REPLACEMENT = 0xFFFD,
};

/* Reads one character from non-empty text and returns the bytes that it took, at least 1.
 * A bad sequence takes its longest valid prefix, as Unicode recommends. */
size_t utf8_decode(const char *text, size_t length, int32_t *code_point);
/* The length of the longest prefix that is valid; `length` when all is. */
size_t utf8_valid_length(const char *text, size_t length);
/* How many bytes at the end are an unfinished character: 0 to 3. */
size_t utf8_unfinished_length(const char *text, size_t length);
/* Whether the byte is a later one of its character. */
static inline bool utf8_continues(char byte)
{
    return (byte & 0xC0) == 0x80;
}

void utf8_append(buffer *out, int32_t code_point);
/* Appends the text with U+FFFD for each bad sequence. */
void utf8_append_mended(buffer *out, const char *text, size_t length);
/* 3 if the text opens with a byte order mark, otherwise 0. */
size_t utf8_bom_length(const char *text, size_t length);
/* Converts text with the byte order mark of UTF-16, as PowerShell and Notepad save it. What does
 * not convert stays as it is. */
void utf8_from_utf16(buffer *text);
/* Drops a byte order mark, and makes every line end "\n". */
void utf8_tidy(buffer *text);
/* Whether the text opens as UTF-16 or UTF-32 does: with their byte order mark, or a wide ASCII
 * character. */
bool utf8_looks_wide(const char *text, size_t length);

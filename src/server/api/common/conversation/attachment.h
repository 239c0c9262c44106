/* Files that travel inside a request, as base64 or as a data URL. */
#pragma once

#include "base/slice.h"

/* `scheme` is "data:", "http://" or the like. */
bool attachment_has_scheme(const char *text, const char *scheme);
/* Whether it only says where a file is. */
bool attachment_is_link(const char *text);
/* Appends the file. `text` ends with a NUL. */
bool attachment_decode(slice text, buffer *file, baton_error *error);

typedef enum {
    ATTACHMENT_TEXT,
    ATTACHMENT_IMAGE,
    ATTACHMENT_OTHER,
} attachment_kind;

/* By its bytes, since media types and names are often wrong. Text is left as UTF-8, with no byte
 * order mark and "\n" for each line end. */
attachment_kind attachment_classify(buffer *file);

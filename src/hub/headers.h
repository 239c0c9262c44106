/* The headers of one of the Hub's replies that matter. */
#pragma once

#include "base/buffer.h"

typedef struct {
    uint64_t range_start; /* UINT64_MAX without a Content-Range. */
    double retry_after_s; /* Negative without a Retry-After. */
    double reset_s;       /* Until a quota that is used up returns. Negative if none is. */
    char error_code[32];
    char validator[128]; /* The ETag, or else Last-Modified, or empty. */
} reply_headers;

#define REPLY_HEADERS_NONE \
    ((reply_headers){.range_start = UINT64_MAX, .retry_after_s = -1, .reset_s = -1})

/* Takes in one line, without its line end. A link to the next page replaces `next_page`. */
void reply_headers_read(reply_headers *headers, const char *line, buffer *next_page);

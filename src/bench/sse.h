/* Reads server-sent events a byte at a time, so that input may be split anywhere. Only the data
 * of an event is kept. */
#pragma once

#include "base/buffer.h"

#define SSE_LONGEST_EVENT (1 << 20)

/* Start from {0}. */
typedef struct {
    buffer event; /* After SSE_EVENT and until the next byte: its data lines, joined by LF. */
    buffer line;
    bool has_data;
    bool past_first_line;
    bool after_return;
} sse_reader;

typedef enum {
    SSE_MORE,
    SSE_EVENT,
    SSE_TOO_LONG, /* For SSE_LONGEST_EVENT, or for the memory that is left. */
} sse_result;

sse_result sse_read(sse_reader *reader, char byte);
void sse_free(sse_reader *reader);

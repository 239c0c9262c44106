#include "bench/sse.h"

#include <string.h>

#include "base/numeric.h"
#include "base/utf8.h"

/* True when the line ends an event. */
static bool read_line(sse_reader *reader, const char *line, size_t length)
{
    if (length == 0) {
        bool complete = reader->has_data;
        reader->has_data = false;
        return complete;
    }
    if (length < 4 || memcmp(line, "data:", MIN(length, 5)) != 0)
        return false;
    size_t value_at = length > 5 && line[5] == ' ' ? 6 : MIN(length, 5);
    if (reader->has_data)
        buffer_append_byte(&reader->event, '\n');
    buffer_append(&reader->event, line + value_at, length - value_at);
    reader->has_data = true;
    return false;
}

sse_result sse_read(sse_reader *reader, char byte)
{
    buffer *line = &reader->line;
    bool complete = false;
    if (!reader->has_data)
        buffer_truncate(&reader->event, 0);
    if (byte != '\r' && byte != '\n') {
        buffer_append_byte(line, byte);
    } else if (byte == '\r' || !reader->after_return) {
        const char *text = buffer_string(line);
        size_t skipped = reader->past_first_line ? 0 : utf8_bom_length(text, line->length);
        complete = read_line(reader, text + skipped, line->length - skipped);
        reader->past_first_line = true;
        buffer_truncate(line, 0);
    }
    reader->after_return = byte == '\r';
    if (line->failed || reader->event.failed ||
        line->length + reader->event.length > SSE_LONGEST_EVENT)
        return SSE_TOO_LONG;
    return complete ? SSE_EVENT : SSE_MORE;
}

void sse_free(sse_reader *reader)
{
    buffer_free(&reader->event);
    buffer_free(&reader->line);
}

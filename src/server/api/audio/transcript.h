/* A transcript, written as its segments come, in one of OpenAI's formats. */
#pragma once

#include "base/buffer.h"

typedef enum {
    TRANSCRIPT_JSON,
    TRANSCRIPT_TEXT,
    TRANSCRIPT_SRT,
    TRANSCRIPT_VTT,
    TRANSCRIPT_VERBOSE_JSON,
    TRANSCRIPT_EVENTS, /* Server-sent, for a stream. */
} transcript_format;

/* Start with only the first two set. */
typedef struct {
    transcript_format format;
    bool is_translation;
    uint32_t segment_count;
    bool has_words;
    bool has_header; /* It has been written to the client. */
    buffer text;     /* All of it so far, for the formats that give it as one string. */
    buffer pending;  /* Cues, text or segments that have not been written to the client. */
} transcript;

/* NULL for JSON. */
const char *transcript_content_type(transcript_format format);
bool transcript_needs_timestamps(transcript_format format);

/* Each appends to `out` what the client should get now, and sets its `failed` if memory runs out.
 */
void transcript_add(transcript *self, const baton_segment *segment, buffer *out);
/* Something that keeps the connection busy, and leaves the reply valid. Not for JSON. */
void transcript_write_heartbeat(transcript *self, buffer *out);
void transcript_finish(transcript *self, const baton_transcript_event *last, buffer *out);

void transcript_free(transcript *self);

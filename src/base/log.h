/* One line at a time to standard error, from any thread. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

typedef enum {
    LOG_DEBUG,
    LOG_INFO,
    LOG_WARNING,
    LOG_ERROR,
} log_level;

typedef enum {
    LOG_AS_TEXT,
    LOG_AS_JSON, /* An object a line. */
} log_format;

/* Lines below this level are dropped. It starts at LOG_WARNING, so the library is quiet. */
void log_set_level(log_level level);
void log_set_format(log_format format);
/* Lines go to the end of this file too. A new one is for its owner alone, since it may come to
 * hold prompts. Call it once, before any thread starts. */
bool log_set_file(const char *path, baton_error *error);
/* Names the request in this thread's lines, until it is set to NULL. `id` is borrowed. */
void log_set_request(const char *id);
/* Puts "<name>: " before this thread's lines from log_line, likewise. */
void log_set_subject(const char *name);

/* Control characters are escaped or written as '?', so text from a request cannot forge a line. */
void log_line(log_level level, const char *format, ...) PRINTF_LIKE(2, 3);
/* A line of any length. `details` is a JSON object whose members join it in JSON, or NULL. */
void log_record(log_level level, const char *message, const buffer *details);

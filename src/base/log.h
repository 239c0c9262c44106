/* One line at a time to standard error, from any thread. */
#pragma once

#include "base/error.h"

typedef enum {
    LOG_DEBUG,
    LOG_INFO,
    LOG_WARNING,
    LOG_ERROR,
} log_level;

/* Lines below this level are dropped. It starts at LOG_WARNING, so the library is quiet. */
void log_set_level(log_level level);
/* Control characters are written as '?', so text from a request cannot forge a line. */
void log_line(log_level level, const char *format, ...) PRINTF_LIKE(2, 3);

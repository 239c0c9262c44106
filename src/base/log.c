#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

static _Atomic log_level lowest_level = LOG_WARNING;

void log_set_level(log_level level)
{
    lowest_level = level;
}

void log_line(log_level level, const char *format, ...)
{
    static const char *const labels[] = {"debug: ", "", "warning: ", "error: "};
    if (level < lowest_level)
        return;
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    for (char *at = text; *at; at++) {
        if ((unsigned char)*at < ' ' || *at == 0x7F)
            *at = '?';
    }
    time_t now = time(NULL);
    struct tm local;
    localtime_r(&now, &local);
    fprintf(stderr, "%02d:%02d:%02d %s%s\n", local.tm_hour, local.tm_min, local.tm_sec,
            labels[level], text);
}

#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/json_writer.h"

static _Atomic log_level lowest_level = LOG_WARNING;
static _Atomic log_format line_format = LOG_AS_TEXT;
static FILE *copy;
static _Thread_local const char *request_id;
static _Thread_local const char *subject;

void log_set_level(log_level level)
{
    lowest_level = level;
}

void log_set_format(log_format format)
{
    line_format = format;
}

bool log_set_file(const char *path, baton_error *error)
{
    int descriptor = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    copy = descriptor < 0 ? NULL : fdopen(descriptor, "a");
    if (!copy)
        return error_set(error, BATON_ERROR_IO, "%s: %s", path, strerror(errno));
    setvbuf(copy, NULL, _IOLBF, 0);
    return true;
}

void log_set_request(const char *id)
{
    request_id = id;
}

void log_set_subject(const char *name)
{
    subject = name;
}

static void write_text(buffer *out, log_level level, const char *message)
{
    static const char *const labels[] = {"debug: ", "", "warning: ", "error: "};
    time_t now = time(NULL);
    struct tm local;
    localtime_r(&now, &local);
    buffer_printf(out, "%02d:%02d:%02d %s%s", local.tm_hour, local.tm_min, local.tm_sec,
                  labels[level], message);
    for (size_t i = 0; i < out->length; i++) {
        if ((unsigned char)out->bytes[i] < ' ' || out->bytes[i] == 0x7F)
            out->bytes[i] = '?';
    }
}

static void write_json(buffer *out, log_level level, const char *message, const buffer *details)
{
    static const char *const names[] = {"debug", "info", "warning", "error"};
    int64_t now_ns = clock_date_ns();
    time_t now = (time_t)(now_ns / SECOND_NS);
    struct tm universal;
    char date[32];
    strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now, &universal));
    buffer_printf(out, "{\"time\":\"%s.%03dZ\"", date, (int)(now_ns % SECOND_NS / 1000000));
    json_write_string(out, "level", names[level]);
    json_write_string(out, "message", message);
    if (request_id)
        json_write_string(out, "request_id", request_id);
    if (details && !details->failed && details->length > 2)
        buffer_printf(out, ",%s", details->bytes + 1);
    else
        json_close_object(out);
}

void log_record(log_level level, const char *message, const buffer *details)
{
    if (level < lowest_level)
        return;
    buffer line = {0};
    if (line_format == LOG_AS_JSON)
        write_json(&line, level, message, details);
    else
        write_text(&line, level, message);
    const char *text = line.failed ? "out of memory" : line.bytes;
    if (copy)
        fprintf(copy, "%s\n", text);
    fprintf(stderr, "%s\n", text);
    buffer_free(&line);
}

void log_line(log_level level, const char *format, ...)
{
    if (level < lowest_level)
        return;
    char message[2048];
    size_t start = subject ? (size_t)snprintf(message, sizeof message, "%.100s: ", subject) : 0;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + start, sizeof message - start, format, arguments);
    va_end(arguments);
    log_record(level, message, NULL);
}

#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_fill(baton_error *error, baton_status status, const char *field, const char *format, ...)
{
    if (!error)
        return;
    /* The arguments may point into `error` itself. */
    baton_error filled = {.status = status};
    snprintf(filled.field, sizeof filled.field, "%s", field ? field : "");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(filled.message, sizeof filled.message, format, arguments);
    va_end(arguments);
    *error = filled;
}

void error_prepend(baton_error *error, const char *format, ...)
{
    if (!error)
        return;
    char context[sizeof error->message / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    error_fill(error, error->status, error->field, "%s: %s", context, error->message);
}

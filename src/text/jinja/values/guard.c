#include "text/jinja/values/guard.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/numeric.h"
#include "base/utf8.h"

enum {
    STACK_LIMIT_BYTES = 512 * 1024
};

bool guard_run(guard *self, void (*work)(void *), void *context, baton_error *error)
{
    self->error = error;
    self->stack_top = (uintptr_t)__builtin_frame_address(0);
    self->line = 1;
    if (setjmp(self->exit))
        return false;
    work(context);
    return true;
}

void guard_stop(guard *self, baton_status status, const char *message, size_t length)
{
    length = utf8_valid_length(message, MIN(length, sizeof self->error->message - 1));
    error_fill(self->error, status, NULL, "%.*s", (int)length, message);
    longjmp(self->exit, 1);
}

void guard_fail(guard *self, const char *format, ...)
{
    char message[256];
    int start = snprintf(message, sizeof message, "line %u: ", self->line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + start, sizeof message - (size_t)start, format, arguments);
    va_end(arguments);
    guard_stop(self, BATON_ERROR_MODEL, message, strlen(message));
}

void guard_no_memory(guard *self)
{
    error_no_memory(self->error);
    longjmp(self->exit, 1);
}

void guard_check_stack(guard *self)
{
    if (self->stack_top - (uintptr_t)__builtin_frame_address(0) > STACK_LIMIT_BYTES)
        guard_fail(self, "nesting or recursion is too deep");
}

/* Filling a caller's baton_error. Inside baton, a fallible function returns false or NULL and
 * leaves the reason there: what failed, on what, and what to do about it. */
#pragma once

#include "baton.h"

#define PRINTF_LIKE(format_at, arguments_at) \
    __attribute__((format(printf, format_at, arguments_at)))

/* `field` may be NULL, and so may `error`. */
void error_fill(baton_error *error, baton_status status, const char *field, const char *format, ...)
    PRINTF_LIKE(4, 5);

/* Puts "<formatted>: " in front of the message. */
void error_prepend(baton_error *error, const char *format, ...) PRINTF_LIKE(2, 3);

/* Each is false, so that a failure is one statement: `return error_set(...)`. They are macros
 * so that static analysis sees the value. */
#define error_set(error, status, ...) (error_fill(error, status, NULL, __VA_ARGS__), error_false())
#define error_invalid(error, field, ...) \
    (error_fill(error, BATON_ERROR_INVALID, field, __VA_ARGS__), error_false())
#define error_context(error, ...) (error_prepend(error, __VA_ARGS__), error_false())
#define error_no_memory(error) error_set(error, BATON_ERROR_MEMORY, "out of memory")
#define error_shutting_down(error) \
    error_set(error, BATON_ERROR_UNAVAILABLE, "The server is shutting down.")

static inline bool error_false(void)
{
    return false;
}

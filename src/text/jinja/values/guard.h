/* How compiling and rendering stop. Nearly every operation of a template can fail, so a failure
 * jumps straight back to guard_run, whose caller owns all the memory and frees it whole. */
#pragma once

#include <setjmp.h>

#include "base/error.h"

typedef struct {
    jmp_buf exit;
    baton_error *error;
    uintptr_t stack_top;
    uint32_t line; /* Where the work is now. */
} guard;

/* Calls `work(context)`. False if it failed, with the reason in `error`. */
bool guard_run(guard *self, void (*work)(void *), void *context, baton_error *error);
/* Fails with "line N: <formatted>". */
_Noreturn void guard_fail(guard *self, const char *format, ...) PRINTF_LIKE(2, 3);
/* Fails with exactly this status and message. */
_Noreturn void guard_stop(guard *self, baton_status status, const char *message, size_t length);
_Noreturn void guard_no_memory(guard *self);
/* Every recursion calls this. It measures the stack itself, since the size of a frame depends on
 * the compiler and on which functions the recursion goes through. */
void guard_check_stack(guard *self);

/* Passes an allocation's result through, unless it is NULL. */
static inline void *guard_memory(guard *self, void *memory)
{
    if (!memory)
        guard_no_memory(self);
    return memory;
}

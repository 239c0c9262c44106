/* Fetching short runs of memory that lie far apart, which the hardware does not foresee. */
#pragma once

#include "backend/cpu/kernels/panel.h"

static inline void prefetch_to_read(const void *from, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += LINE_BYTES)
        __builtin_prefetch((const char *)from + at, 0, 2);
}

/* Also takes the lines away from other cores. For x86, compilers do that only under a flag, though
 * the CPUs that lack the instruction pass over it. */
static inline void prefetch_to_write(const void *to, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += LINE_BYTES) {
#if defined(__x86_64__)
        __asm__ volatile("prefetchw (%0)" : : "r"((const char *)to + at));
#else
        __builtin_prefetch((const char *)to + at, 1, 2);
#endif
    }
}

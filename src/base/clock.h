#pragma once

#include <stdint.h>
#include <time.h>

#define SECOND_NS INT64_C(1000000000)

/* Milliseconds from an arbitrary start; never goes back. */
static inline double clock_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

/* Nanoseconds since 1970, as files are dated. It jumps when the date is set. */
static inline int64_t clock_date_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

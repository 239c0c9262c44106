/* Condition variables whose deadlines are on clock_ms, so that setting the date moves none. */
#pragma once

#include <math.h>
#include <pthread.h>
#include <stdbool.h>

#include "base/clock.h"

static inline void condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

/* False once the deadline, which may be INFINITY, has passed. */
static inline bool condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock,
                                        double deadline_ms)
{
    long long whole_ms = (long long)fmin(ceil(deadline_ms), 1e15);
    struct timespec until = {(time_t)(whole_ms / 1000), (long)(whole_ms % 1000) * 1000000};
    return pthread_cond_timedwait(condition, lock, &until) == 0;
}

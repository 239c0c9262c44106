/* Work that some of a loop's tasks need first, such as preparing their input. The tasks that get
 * there share it out, and wait only for parts that have started. That spares a loop of its own, and
 * tasks that need other work do not wait at all. */
#pragma once

#include <sched.h>
#include <stdatomic.h>

#include "backend/cpu/common/workspace.h"
#include "base/threads/spin.h"

/* Start from zeros. */
typedef struct {
    _Alignas(CACHE_LINE) atomic_uint next;
    atomic_uint done;
} prerequisite;

/* Returns once each of the parts has run, here or on another thread. */
static inline void prerequisite_meet(prerequisite *work, uint32_t parts, thread_task *run_part,
                                     void *context, uint32_t worker)
{
    for (uint32_t part; work->next < parts && (part = work->next++) < parts; work->done++)
        run_part(context, part, worker);
    for (uint32_t spins = 1; work->done < parts; spins++) {
        spin_pause();
        if (spins % 128 == 0) /* The thread that has a part may want this core. */
            sched_yield();
    }
}

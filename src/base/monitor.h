/* Asking a caller whether its work may go on; see baton_monitor. */
#pragma once

#include "base/error.h"

#define PACER_STEPS (64 << 10)

/* False, with the error filled, when the caller has had enough. */
static inline bool monitor_allows(baton_monitor monitor, uint64_t more_bytes, baton_error *error)
{
    return !monitor.allows || monitor.allows(monitor.context, more_bytes, error);
}

/* For loops whose steps are too short to ask at each. */
typedef struct {
    baton_monitor monitor;
    baton_error *error;
    size_t steps; /* Since it last asked. */
    bool refused;
} pacer;

static inline bool pacer_step(pacer *pace, size_t steps)
{
    pace->steps += steps;
    if (pace->steps >= PACER_STEPS) {
        pace->steps = 0;
        pace->refused = !monitor_allows(pace->monitor, 0, pace->error);
    }
    return !pace->refused;
}

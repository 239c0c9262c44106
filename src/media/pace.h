/* Asks a monitor, now and then, whether long work on a picture should go on. */
#pragma once

#include "base/monitor.h"

#define PACE_WORK (1 << 20) /* Bytes handled between two questions: a millisecond or so. */

typedef struct {
    baton_monitor monitor;
    baton_error *error;
    size_t work;
} pace;

/* False, with the error filled, when it should stop. */
static inline bool pace_allows(pace *self, size_t work)
{
    self->work += work;
    if (self->work < PACE_WORK)
        return true;
    self->work = 0;
    return monitor_allows(self->monitor, 0, self->error);
}

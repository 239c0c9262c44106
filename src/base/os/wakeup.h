/* A flag that poll() can wait for. Any thread may raise it. */
#pragma once

#include "base/error.h"

typedef struct {
    int read_end; /* Polls readable while the flag is raised. */
    int write_end;
    bool open;
} wakeup;

/* Fails with BATON_ERROR_BUSY when the process has run out of descriptors. */
bool wakeup_open(wakeup *flag, baton_error *error);
/* Safe on a flag that is all zero, or that failed to open. */
void wakeup_close(wakeup *flag);
void wakeup_raise(const wakeup *flag);
void wakeup_clear(const wakeup *flag);
/* Waits until it is raised or clock_ms() reaches the deadline, which may be INFINITY. Says
 * whether it is raised, and leaves it so. */
bool wakeup_wait(const wakeup *flag, double deadline_ms);

/* Another program, run in a session of its own, so that a terminal's Ctrl-C does not reach it.
 * On Linux it gets SIGTERM when the thread that started it ends. One thread owns it. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"

/* Start from {0}. */
typedef struct {
    pid_t id;        /* 0 when there is none. */
    int output;      /* Its standard output and error; polls readable. -1 once they are closed. */
    buffer written;  /* What came through there; of a great deal, the start and the end. */
    int exit_status; /* Once it has ended: one of these two, or neither after a success. */
    int signal;
} child;

#define CHILD_FIRST_DESCRIPTOR 3
#define CHILD_MAX_DESCRIPTORS 5

/* Both lists end in NULL. `arguments[0]` is a path. Each of `settings`, "NAME=value", is added to
 * the environment unless that has the name already. It inherits no API key or Hub token. */
bool child_start(child *self, const char *const *arguments, const char *const *settings,
                 baton_error *error);
/* It also gets copies of these descriptors, from CHILD_FIRST_DESCRIPTOR on. For -1 it gets none. */
bool child_start_with(child *self, const char *const *arguments, const char *const *settings,
                      const int *descriptors, int count, baton_error *error);
/* Collects its output, and says whether it still runs. Never waits. */
bool child_poll(child *self);
/* Sends SIGTERM. */
void child_dismiss(const child *self);
/* Gives it until the deadline to end, then kills all that is left in its session, and frees it. */
void child_close(child *self, double deadline_ms);

/* On Linux, has this process killed when its parent ends, even if it is stopped by then. */
void child_follow_parent(void);

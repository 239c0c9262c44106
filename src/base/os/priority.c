#include "base/os/priority.h"

#include <sys/resource.h>

void thread_lower_priority(int steps)
{
#ifdef __linux__
    /* Whatever POSIX says, here this is one thread's. */
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + steps);
#else
    (void)steps;
#endif
}

#include "base/os/wait.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <string.h>

void descriptors_wait(struct pollfd *watched, nfds_t count, double longest_ms)
{
#ifdef __linux__
    int64_t ns = (int64_t)(longest_ms * 1e6);
    ppoll(watched, count, &(struct timespec){ns / SECOND_NS, ns % SECOND_NS}, NULL);
#else
    poll(watched, count, (int)ceil(longest_ms));
#endif
}

bool descriptors_wait_until(struct pollfd *watched, nfds_t count, double deadline_ms,
                            baton_error *error)
{
    double left_ms = fmin(fmax(ceil(deadline_ms - clock_ms()), 0), INT_MAX);
    return poll(watched, count, (int)left_ms) >= 0 || errno == EINTR ||
           error_set(error, BATON_ERROR_INTERNAL, "cannot wait: %s", strerror(errno));
}

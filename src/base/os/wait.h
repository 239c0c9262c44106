/* Waiting on several descriptors. */
#pragma once

#include <poll.h>

#include "base/clock.h"
#include "base/error.h"

/* poll(), for a time that may be a fraction of a millisecond. */
void descriptors_wait(struct pollfd *watched, nfds_t count, double longest_ms);
/* poll(), until a deadline on clock_ms that may be INFINITY. It may return early. */
bool descriptors_wait_until(struct pollfd *watched, nfds_t count, double deadline_ms,
                            baton_error *error);

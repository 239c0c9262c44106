/* How fast this machine multiplies and adds, which bounds how fast it can prefill. */
#pragma once

#include "base/error.h"

/* Operations a second, where a multiplication and its addition are two. Each is NAN on a CPU that
 * has only the portable kernels. */
typedef struct {
    double integers; /* Of eight bits. */
    double floats;
} peak_rates;

/* The best of several passes of a bare loop on every thread, which reads no memory. */
bool peak_measure(uint32_t threads, peak_rates *rates, baton_error *error);

/* How fast this machine reads memory, which bounds how fast it can decode. */
#pragma once

#include "base/error.h"

/* The best of several passes over a buffer of this size, which should be far beyond the caches. */
bool bandwidth_measure(uint32_t mebibytes, uint32_t threads, double *bytes_per_second,
                       baton_error *error);

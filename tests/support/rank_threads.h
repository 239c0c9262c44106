/* A tensor split whose ranks are threads of this process. */
#pragma once

#include "compute/shard/shard.h"

/* It stands for one backend with those options. `capacity` is that of a gather: a multiple of four
 * from 2,048 to a MiB. */
backend *rank_threads_open(const char *device, const backend_options *whole,
                           const rank_shares *shares, size_t capacity, baton_error *error);

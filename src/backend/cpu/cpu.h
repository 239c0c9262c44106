/* The fast backend: repacked weights, 8-bit activations for quantised matrices, paged attention
 * and a thread pool. Threads share out outputs, never a sum. */
#pragma once

#include "backend/cpu/kernels/kernels.h"

/* `description` must outlive the backend. */
backend *cpu_open(const cpu_kernels *kernels, const char *description,
                  const backend_options *options, baton_error *error);

/* The backend on one of ggml's devices. Its results are near the reference's, but may depend on a
 * row's company and on where its pages lie. */
#pragma once

#include "backend/module.h"

/* As `assess` and `open` of backend_module. */
bool runner_assess(const char *name, const backend_options *options, device_needs *needs,
                   baton_error *error);
backend *runner_open(const char *name, const backend_options *options, baton_error *error);
device_tally runner_tally(const backend *opened);

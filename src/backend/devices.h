/* The backends by name. */
#pragma once

#include "compute/backend.h"

/* `device` is "cpu", "cpu-portable" or "reference"; NULL takes the best one. */
backend *backend_open(const char *device, const backend_options *options, baton_error *error);

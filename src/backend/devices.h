/* The backends by name. */
#pragma once

#include "compute/backend.h"

/* The devices that this machine can run, fastest first, then NULL. They are among "cpu-avx512",
 * "cpu-avxvnni", "cpu-avx2", "cpu-neon", "cpu-portable" and "reference". */
const char *backend_device(size_t index);

/* The memory that a matrix takes once it is repacked. Some types take more than in their file. */
uint64_t backend_matrix_bytes(const weight *matrix);

/* `device` is one of those, of which NULL, "auto" and "cpu" take the first; or else one of the ggml
 * module's, which is then loaded into this process. */
backend *backend_open(const char *device, const backend_options *options, baton_error *error);

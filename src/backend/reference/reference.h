/* The backend that the others are tested against: each op as it is defined, one row at a time,
 * summed in double precision, with activations never quantised. Slow on purpose. */
#pragma once

#include "compute/backend.h"

backend *reference_open(const backend_options *options, baton_error *error);

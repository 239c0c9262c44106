#include "backend/devices.h"

#include "backend/reference/reference.h"

backend *backend_open(const char *device, const backend_options *options, baton_error *error)
{
    (void)device;
    return reference_open(options, error);
}

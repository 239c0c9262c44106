/* What this process may use of the machine, counting container limits. */
#pragma once

#include <stdint.h>

/* The least of the physical cores in our affinity mask and every enclosing cgroup's CPU quota,
 * rounded down. At least 1. */
uint32_t system_cores(void);
/* Bytes that we could still fill without swapping or meeting a cgroup's limit. File pages that
 * the kernel can drop count as available. UINT64_MAX when that cannot be found out. */
uint64_t system_available_memory(void);

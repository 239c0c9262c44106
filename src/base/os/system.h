/* What this process may use of the machine, counting container limits. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The least of the physical cores in our affinity mask and every enclosing cgroup's CPU quota,
 * rounded down. At least 1. */
uint32_t system_cores(void);
/* Bytes that we could still fill without swapping or meeting a cgroup's limit. File pages that
 * the kernel can drop count as available. UINT64_MAX when that cannot be found out. */
uint64_t system_available_memory(void);
/* False when no driver offers a GPU, which is far quicker to see than what one can do. */
bool system_may_have_gpu(void);

/* The first two, from the proc/ and sys/ inside the folder `root`, for a process that may run on
 * the CPUs listed. */
uint32_t system_cores_in(const char *root, const uint32_t *cpus, size_t cpu_count);
uint64_t system_available_memory_in(const char *root);

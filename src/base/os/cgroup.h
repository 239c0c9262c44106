/* The least that our control group and those around it allow, in either version, or UINT64_MAX.
 * `root` is the folder that holds proc/ and sys/: "" for this machine's. */
#pragma once

#include <stdint.h>

/* The quota of CPU time, in cores, rounded down. */
uint64_t cgroup_cores(const char *root);
/* Bytes that can still be filled. File pages that the kernel can drop count as room. */
uint64_t cgroup_memory_room(const char *root);

/* How many threads are worth running, from hwloc's map of the machine. */
#pragma once

#include <stdint.h>

struct hwloc_topology;
struct hwloc_bitmap_s;

/* Keeps hwloc from writing to standard error, and from loading its plug-ins, which find devices and
 * bring X11 and OpenCL with them. Only the environment can tell it so: a program may call this
 * before it starts a thread, and a library never. */
void cores_prepare_process(void);

/* The physical cores that the calling thread may run on, up to system_core_limit(). At least 1. */
uint32_t cores_usable(void);
/* The same for any topology, set of CPUs and limit. */
uint32_t cores_usable_in(struct hwloc_topology *topology, const struct hwloc_bitmap_s *cpus,
                         uint64_t limit);

/* How many threads are worth running, from hwloc's map of the machine. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A core below this share of the fastest one's speed adds little, and every loop waits for its last
 * task. Intel's efficiency cores are above it; its low-power ones and Arm's little ones are not. */
#define SLOW_CORE_SPEED 0.6

struct hwloc_obj;
struct hwloc_topology;
struct hwloc_bitmap_s;

/* Keeps hwloc from writing to standard error, and from loading its plug-ins, which find devices and
 * bring X11 and OpenCL with them. Only the environment can tell it so: a program may call this
 * before it starts a thread, and a library never. */
void cores_prepare_process(void);

/* The physical cores that the calling thread may run on, but for slow ones, up to
 * system_core_limit(). At least 1. */
uint32_t cores_usable(void);
/* The same for any topology, set of CPUs and limit. */
uint32_t cores_usable_in(struct hwloc_topology *topology, const struct hwloc_bitmap_s *cpus,
                         uint64_t limit);

/* This machine, or NULL, and the calling thread's mask. `with_layout` adds nodes and L3 caches. */
struct hwloc_topology *cores_read(struct hwloc_bitmap_s *cpus, bool with_layout);
/* Goes through the cores that have any of the CPUs, from NULL to NULL. */
struct hwloc_obj *cores_next(struct hwloc_topology *topology, const struct hwloc_bitmap_s *cpus,
                             struct hwloc_obj *core);
/* As a share of the fastest of those. */
double cores_speed(struct hwloc_topology *topology, const struct hwloc_bitmap_s *cpus,
                   struct hwloc_obj *core);

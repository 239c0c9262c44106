/* Where the threads of a pool run, and the means to put them and their memory there.
 *
 * Other processes plan on the same machine, and none knows of the rest. So a plan never picks some
 * cores out of many that are alike, and binds a thread to a set within which the system can still
 * move it away from a busy neighbour:
 *
 *   a thread for every core    each is bound to the cores of one kind under one L3 cache
 *   eight or more for a node   each is bound to a NUMA node
 *   any other count            none is bound
 *
 * The functions are members, so that a pool can be linked without hwloc. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NODE_ANY UINT32_MAX

struct hwloc_topology;
struct hwloc_bitmap_s;

typedef struct {
    uint32_t node; /* As the system numbers them, or NODE_ANY. */
    uint64_t cpus; /* A hash of the set that it is bound to. */
} worker_place;

typedef struct core_plan core_plan;

struct core_plan {
    uint32_t threads;
    uint32_t cores; /* The threads that can run at once. */
    uint64_t cpus;  /* A hash of all that are allowed. */
    /* By worker. Those of a node are together, and within it those of a set, the fastest first. */
    const worker_place *places;

    /* Moves the calling thread to that worker's CPUs, if the system allows it. */
    void (*bind_thread)(const core_plan *self, uint32_t worker);
    /* Asks that these untouched pages come from the node while it has room, or for NODE_ANY from
     * each of the plan's in turn. NULL if there is only one, or the user has set a memory policy.
     */
    void (*bind_memory)(const core_plan *self, void *memory, size_t bytes, uint32_t node);
    void (*close)(core_plan *self);
};

/* For this machine, and the calling thread's affinity mask. NULL when memory runs out. */
core_plan *core_plan_open(uint32_t threads);
/* The same for any topology, which it takes over, and any CPUs and limit on the cores. */
core_plan *core_plan_make(struct hwloc_topology *topology, const struct hwloc_bitmap_s *allowed,
                          uint64_t limit, uint32_t threads);
const struct hwloc_bitmap_s *core_plan_cpus(const core_plan *self, uint32_t worker);

/* Takes NULL. */
static inline void core_plan_close(core_plan *self)
{
    if (self)
        self->close(self);
}

#include "base/os/cores.h"

#include <errno.h>
#include <hwloc.h>
#include <stdlib.h>
#ifdef __linux__
#include <hwloc/linux.h>
#endif

#include "base/log.h"
#include "base/numeric.h"
#include "base/os/system.h"

#define PLUGINS_VARIABLE "HWLOC_PLUGINS_PATH"

void cores_prepare_process(void)
{
    /* hwloc looks for plug-ins only when no topology exists, so this one is never destroyed. The
     * variable need not stay, where it would reach MPI's launcher, which wants them. */
    static hwloc_topology_t first;
    setenv("HWLOC_HIDE_ERRORS", "2", 0);
    if (getenv(PLUGINS_VARIABLE))
        return;
    setenv(PLUGINS_VARIABLE, "", 1);
    hwloc_topology_init(&first);
    unsetenv(PLUGINS_VARIABLE);
}

uint32_t cores_usable_in(hwloc_topology_t topology, hwloc_const_cpuset_t cpus, uint64_t limit)
{
    /* Where the system does not say which CPUs share a core, each counts as one. */
    int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
    uint64_t count = 0;
    for (hwloc_obj_t core = NULL;
         (core = hwloc_get_next_obj_covering_cpuset_by_depth(topology, cpus, depth, core));)
        count++;
    return (uint32_t)MAX(1, MIN(count, limit));
}

static bool topology_load(hwloc_topology_t topology)
{
    /* Caches take most of the reading, and virtual machines often describe impossible ones. */
    hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
    /* This source would move the thread to every CPU in turn, even outside its mask. */
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    return hwloc_topology_load(topology) == 0;
}

/* hwloc_get_cpubind would give every CPU when a cluster's HWLOC_XMLFILE supplies the map. */
static bool mask_read(hwloc_topology_t topology, hwloc_cpuset_t cpus)
{
#ifdef __linux__
    return hwloc_linux_get_tid_cpubind(topology, 0, cpus) == 0;
#else
    return hwloc_get_cpubind(topology, cpus, HWLOC_CPUBIND_THREAD) == 0;
#endif
}

uint32_t cores_usable(void)
{
    uint32_t count = 1;
    hwloc_topology_t topology = NULL;
    hwloc_cpuset_t cpus = hwloc_bitmap_alloc();
    if (cpus && hwloc_topology_init(&topology) == 0 && topology_load(topology)) {
        if (!mask_read(topology, cpus))
            hwloc_bitmap_fill(cpus);
        count = cores_usable_in(topology, cpus, system_core_limit());
    } else {
        log_line(LOG_WARNING, "cannot count the cores: %s; set --threads", strerror(errno));
    }
    if (topology)
        hwloc_topology_destroy(topology);
    hwloc_bitmap_free(cpus);
    return count;
}

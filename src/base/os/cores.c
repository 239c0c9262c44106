#include "base/os/cores.h"

#include <errno.h>
#include <hwloc.h>
#include <math.h>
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

/* Where the system does not say which CPUs share a core, each counts as one. */
hwloc_obj_t cores_next(hwloc_topology_t topology, hwloc_const_cpuset_t cpus, hwloc_obj_t core)
{
    int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
    return hwloc_get_next_obj_covering_cpuset_by_depth(topology, cpus, depth, core);
}

/* 0 if hwloc does not have that figure for the core's kind. */
static double core_figure(hwloc_topology_t topology, hwloc_obj_t core, const char *name)
{
    int kind = hwloc_cpukinds_get_by_cpuset(topology, core->cpuset, 0);
    unsigned count = 0;
    struct hwloc_info_s *facts;
    if (kind >= 0)
        hwloc_cpukinds_get_info(topology, (unsigned)kind, NULL, NULL, &count, &facts, 0);
    for (unsigned i = 0; i < count; i++) {
        if (strcmp(facts[i].name, name) != 0)
            continue;
        /* macOS gives only a name, such as "apple,icestorm;ARM,v8", and ranks the kinds. */
        return strcmp(name, "DarwinCompatible") == 0 ? 1 + (kind > 0) : atoi(facts[i].value);
    }
    return 0;
}

/* By the first figure in which the cores differ: most x86 kernels give all the same capacity. */
double cores_speed(hwloc_topology_t topology, hwloc_const_cpuset_t cpus, hwloc_obj_t core)
{
    static const char *const names[] = {"LinuxCapacity", "FrequencyMaxMHz", "DarwinCompatible"};
    for (size_t i = 0; i < COUNT_OF(names) && hwloc_cpukinds_get_nr(topology, 0) > 1; i++) {
        double lowest = INFINITY, highest = 0;
        for (hwloc_obj_t other = NULL; (other = cores_next(topology, cpus, other));) {
            double figure = core_figure(topology, other, names[i]);
            lowest = MIN(lowest, figure);
            highest = MAX(highest, figure);
        }
        if (lowest > 0 && lowest < highest)
            return core_figure(topology, core, names[i]) / highest;
    }
    return 1;
}

uint32_t cores_usable_in(hwloc_topology_t topology, hwloc_const_cpuset_t cpus, uint64_t limit)
{
    uint64_t count = 0;
    for (hwloc_obj_t core = NULL; (core = cores_next(topology, cpus, core));)
        count += cores_speed(topology, cpus, core) >= SLOW_CORE_SPEED;
    return (uint32_t)MAX(1, MIN(count, limit));
}

static bool topology_load(hwloc_topology_t topology, bool with_layout)
{
    /* Without packages and groups, a NUMA node would seem to be near every core. */
    static const hwloc_obj_type_t layout[] = {HWLOC_OBJ_PACKAGE, HWLOC_OBJ_L3CACHE};
    /* Caches take most of the reading, and virtual machines often describe impossible ones. */
    hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
    for (size_t i = 0; with_layout && i < COUNT_OF(layout); i++)
        hwloc_topology_set_type_filter(topology, layout[i], HWLOC_TYPE_FILTER_KEEP_ALL);
    if (with_layout)
        hwloc_topology_set_type_filter(topology, HWLOC_OBJ_GROUP, HWLOC_TYPE_FILTER_KEEP_STRUCTURE);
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

hwloc_topology_t cores_read(hwloc_cpuset_t cpus, bool with_layout)
{
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0)
        return NULL;
    if (!topology_load(topology, with_layout)) {
        hwloc_topology_destroy(topology);
        return NULL;
    }
    if (!mask_read(topology, cpus))
        hwloc_bitmap_fill(cpus);
    return topology;
}

uint32_t cores_usable(void)
{
    uint32_t count = 1;
    hwloc_cpuset_t cpus = hwloc_bitmap_alloc();
    hwloc_topology_t topology = cpus ? cores_read(cpus, false) : NULL;
    if (topology) {
        count = cores_usable_in(topology, cpus, system_core_limit());
        hwloc_topology_destroy(topology);
    } else {
        log_line(LOG_WARNING, "cannot count the cores: %s; set --threads", strerror(errno));
    }
    hwloc_bitmap_free(cpus);
    return count;
}

#include "support/machines.h"

#include <hwloc.h>

#include "support/testing.h"

core_plan *machine_plan(machine shape, uint32_t threads)
{
    hwloc_topology_t topology;
    hwloc_cpuset_t cpus = hwloc_bitmap_alloc();
    require(cpus && hwloc_topology_init(&topology) == 0);
    require(hwloc_topology_set_synthetic(topology, shape.layout) == 0);
    require(hwloc_topology_load(topology) == 0);
    for (int i = 0; i < 4 && shape.kinds[i].cpus; i++) {
        struct hwloc_info_s fact = {(char *)shape.figure, (char *)shape.kinds[i].value};
        require(hwloc_bitmap_list_sscanf(cpus, shape.kinds[i].cpus) == 0);
        require(hwloc_cpukinds_register(topology, cpus, i, 1, &fact, 0) == 0);
    }
    require(hwloc_bitmap_list_sscanf(cpus, shape.allowed ? shape.allowed : "0-") == 0);
    core_plan *made =
        core_plan_make(topology, cpus, shape.quota ? shape.quota : UINT64_MAX, threads);
    require(made);
    hwloc_bitmap_free(cpus);
    return made;
}

/* Plans for machines that hwloc makes up. Binding to one does nothing. */
#pragma once

#include "base/os/core_plan.h"

/* Two sockets of four nodes, each with two dies of eight cores. CPUs 128 on are SMT siblings. */
#define EPYC "pack:2 group:4 [numa] l3:2 core:8 pu:2(indexes=2*128:1*2)"

typedef struct {
    const char *layout;  /* As for hwloc_topology_set_synthetic. */
    const char *allowed; /* A list of CPUs, or NULL for all. */
    uint64_t quota;      /* 0 for none. */
    const char *figure;  /* The name under which hwloc reports the kinds' values. */
    struct {
        const char *cpus, *value;
    } kinds[4]; /* The slowest first. */
} machine;

core_plan *machine_plan(machine shape, uint32_t threads);

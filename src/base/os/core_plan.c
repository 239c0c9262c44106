#include "base/os/core_plan.h"

#include <hwloc.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/numeric.h"
#include "base/os/cores.h"
#include "base/os/system.h"

enum {
    /* From here on, a thread more on one node than on another is too little to matter. Nor does it
     * matter that the first, which is never bound, may be on the wrong one. */
    MANY_THREADS_A_NODE = 8
};

/* Favoured cores, and the dies of one package, differ by less than this. */
static const double EFFICIENCY_CORE_SPEED = 0.85;

/* Cores that are alike to a thread. */
typedef struct {
    uint32_t node;
    bool is_efficient;
    uint32_t cache;
    uint32_t cores;
    hwloc_cpuset_t cpus;
} domain;

typedef struct {
    core_plan base;
    hwloc_topology_t topology; /* NULL if the machine could not be read. */
    hwloc_cpuset_t allowed;
    hwloc_nodeset_t nodes; /* That have workers. */
    domain *domains;
    uint32_t domain_count;
    hwloc_const_cpuset_t *sets; /* By worker. */
    worker_place places[];
} hwloc_plan;

/* ---- Domains ---- */

static int compare_domains(const void *left, const void *right)
{
    const domain *a = left, *b = right;
    if (a->node != b->node)
        return a->node < b->node ? -1 : 1;
    if (a->is_efficient != b->is_efficient)
        return a->is_efficient - b->is_efficient;
    return (a->cache > b->cache) - (a->cache < b->cache);
}

/* The nearest one, and not one of expanded memory that every core shares. */
static uint32_t node_of(hwloc_topology_t topology, hwloc_obj_t core)
{
    hwloc_obj_t above = core;
    while (above && !above->memory_arity)
        above = above->parent;
    int node = above ? hwloc_bitmap_first(above->memory_first_child->nodeset) : -1;
    return node >= 0 && hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE) > 1 ? (uint32_t)node
                                                                                   : NODE_ANY;
}

/* `cpus` are those of one core. */
static bool domain_add(hwloc_plan *self, domain key, hwloc_const_cpuset_t cpus)
{
    domain *found = self->domains, *end = self->domains + self->domain_count;
    while (found < end && compare_domains(found, &key) != 0)
        found++;
    if (found == end) {
        *found = key;
        self->domain_count++;
        if (!(found->cpus = hwloc_bitmap_alloc()))
            return false;
    }
    found->cores++;
    return hwloc_bitmap_or(found->cpus, found->cpus, cpus) == 0 &&
           hwloc_bitmap_and(found->cpus, found->cpus, self->allowed) == 0;
}

/* With `by_cache`, of the cores that are worth a thread; or else a domain is a whole node. */
static bool domains_find(hwloc_plan *self, bool by_cache)
{
    hwloc_topology_t topology = self->topology;
    for (hwloc_obj_t core = NULL; (core = cores_next(topology, self->allowed, core));) {
        domain key = {.node = node_of(topology, core)};
        if (by_cache) {
            double speed = cores_speed(topology, self->allowed, core);
            if (speed < SLOW_CORE_SPEED)
                continue;
            hwloc_obj_t cache = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_L3CACHE, core);
            key.is_efficient = speed < EFFICIENCY_CORE_SPEED;
            key.cache = cache ? cache->logical_index : UINT32_MAX;
        }
        if (!domain_add(self, key, core->cpuset))
            return false;
    }
    qsort(self->domains, self->domain_count, sizeof *self->domains, compare_domains);
    return true;
}

/* ---- Places ---- */

static uint64_t cpus_hash(hwloc_const_cpuset_t cpus)
{
    uint64_t hash = 0;
    for (int cpu = hwloc_bitmap_last(cpus); cpu >= 0; cpu--)
        hash = hwloc_bitmap_isset(cpus, (unsigned)cpu) ? mix64(hash + (uint64_t)cpu + 1) : hash;
    return hash;
}

static void workers_place(hwloc_plan *self, uint32_t first, uint32_t end, uint32_t node,
                          hwloc_const_cpuset_t cpus)
{
    worker_place place = {node, cpus_hash(cpus)};
    for (uint32_t worker = first; worker < end; worker++) {
        self->places[worker] = place;
        self->sets[worker] = cpus;
    }
    if (first < end && node != NODE_ANY)
        hwloc_bitmap_set(self->nodes, node);
}

/* Gives each domain threads in proportion to its cores, if there is one for each core, or many. */
static void workers_spread(hwloc_plan *self)
{
    const domain *end = self->domains + self->domain_count;
    uint64_t threads = self->base.threads, cores = 0, before = 0;
    for (const domain *each = self->domains; each < end; each++)
        cores += each->cores;
    if (threads != cores && threads < (uint64_t)MANY_THREADS_A_NODE * self->domain_count)
        return;
    for (const domain *each = self->domains; each < end; before += each++->cores)
        workers_place(self, (uint32_t)divide_up(threads * before, cores),
                      (uint32_t)divide_up(threads * (before + each->cores), cores), each->node,
                      each->cpus);
}

/* ---- Binding ---- */

static void bind_thread(const core_plan *plan, uint32_t worker)
{
    const hwloc_plan *self = (const hwloc_plan *)plan;
    if (self->topology)
        hwloc_set_cpubind(self->topology, self->sets[worker], HWLOC_CPUBIND_THREAD);
}

/* Without HWLOC_MEMBIND_STRICT a node is only preferred. Where binding is forbidden, as in many
 * containers, pages come from the node that first touches them. */
static void bind_memory(const core_plan *plan, void *memory, size_t bytes, uint32_t node)
{
    const hwloc_plan *self = (const hwloc_plan *)plan;
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    size_t before = (uintptr_t)memory % page;
    hwloc_obj_t home =
        node == NODE_ANY ? NULL : hwloc_get_numanode_obj_by_os_index(self->topology, node);
    hwloc_set_area_membind(self->topology, (char *)memory - before, (before + bytes) / page * page,
                           home ? home->nodeset : self->nodes,
                           home ? HWLOC_MEMBIND_BIND : HWLOC_MEMBIND_INTERLEAVE,
                           HWLOC_MEMBIND_BYNODESET);
}

/* As under numactl, whose word stands. */
static bool has_memory_policy(hwloc_topology_t topology)
{
    hwloc_membind_policy_t policy;
    hwloc_nodeset_t nodes = hwloc_bitmap_alloc();
    bool has = nodes &&
               hwloc_get_membind(topology, nodes, &policy,
                                 HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET) == 0 &&
               (policy == HWLOC_MEMBIND_BIND || policy == HWLOC_MEMBIND_INTERLEAVE);
    hwloc_bitmap_free(nodes);
    return has;
}

/* ---- Plans ---- */

static void plan_close(core_plan *plan)
{
    hwloc_plan *self = (hwloc_plan *)plan;
    for (uint32_t i = 0; i < self->domain_count; i++)
        hwloc_bitmap_free(self->domains[i].cpus);
    if (self->topology)
        hwloc_topology_destroy(self->topology);
    hwloc_bitmap_free(self->allowed);
    hwloc_bitmap_free(self->nodes);
    free(self->domains);
    free(self->sets);
    free(self);
}

static bool plan_fill(hwloc_plan *self, uint64_t limit)
{
    hwloc_topology_t topology = self->topology;
    core_plan *plan = &self->base;
    plan->cpus = cpus_hash(self->allowed);
    workers_place(self, 0, plan->threads, NODE_ANY, self->allowed);
    if (!topology)
        return true;
    plan->cores = cores_usable_in(topology, self->allowed, limit);
    self->domains =
        calloc((size_t)MAX(hwloc_bitmap_weight(self->allowed), 1), sizeof *self->domains);
    if (!self->domains ||
        !domains_find(self, plan->threads == cores_usable_in(topology, self->allowed, UINT64_MAX)))
        return false;
    workers_spread(self);
    if (hwloc_bitmap_weight(self->nodes) > 1 && !has_memory_policy(topology))
        plan->bind_memory = bind_memory;
    return true;
}

core_plan *core_plan_make(hwloc_topology_t topology, hwloc_const_cpuset_t allowed, uint64_t limit,
                          uint32_t threads)
{
    hwloc_plan *self = calloc(1, sizeof *self + threads * sizeof *self->places);
    if (!self) {
        if (topology)
            hwloc_topology_destroy(topology);
        return NULL;
    }
    self->base = (core_plan){.threads = threads,
                             .cores = 1,
                             .places = self->places,
                             .bind_thread = bind_thread,
                             .close = plan_close};
    self->topology = topology;
    self->allowed = hwloc_bitmap_alloc();
    self->nodes = hwloc_bitmap_alloc();
    self->sets = calloc(threads, sizeof(hwloc_const_cpuset_t));
    if (self->allowed && self->nodes && self->sets &&
        (!topology || hwloc_bitmap_and(self->allowed, allowed,
                                       hwloc_topology_get_topology_cpuset(topology)) == 0) &&
        plan_fill(self, limit))
        return &self->base;
    plan_close(&self->base);
    return NULL;
}

core_plan *core_plan_open(uint32_t threads)
{
    hwloc_cpuset_t allowed = hwloc_bitmap_alloc();
    if (!allowed)
        return NULL;
    hwloc_topology_t topology = cores_read(allowed, true);
    core_plan *plan = core_plan_make(topology, allowed, system_core_limit(), MAX(threads, 1));
    hwloc_bitmap_free(allowed);
    return plan;
}

const struct hwloc_bitmap_s *core_plan_cpus(const core_plan *self, uint32_t worker)
{
    return ((const hwloc_plan *)self)->sets[worker];
}

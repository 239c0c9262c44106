#include <hwloc.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/numeric.h"
#include "base/os/pages.h"
#include "base/threads/thread_pool.h"
#include "support/machines.h"
#include "support/testing.h"

/* Each run of workers as "count@node:CPUs". */
static void expect_places(machine shape, uint32_t threads, uint32_t cores, const char *expected)
{
    core_plan *made = machine_plan(shape, threads);
    buffer text = {0};
    for (uint32_t first = 0, end = 0; first < threads; first = end) {
        worker_place place = made->places[first];
        for (; end < threads && made->places[end].cpus == place.cpus; end++)
            assert_int_equal(made->places[end].node, place.node);
        char cpus[256];
        hwloc_bitmap_list_snprintf(cpus, sizeof cpus, core_plan_cpus(made, first));
        buffer_printf(&text, "%s%u", first ? " " : "", end - first);
        if (place.node != NODE_ANY)
            buffer_printf(&text, "@%u", place.node);
        buffer_printf(&text, ":%s", place.cpus == made->cpus ? "any" : cpus);
    }
    buffer_append_byte(&text, 0);
    assert_string_equal(text.bytes, expected);
    assert_int_equal(made->cores, cores);
    buffer_free(&text);
    core_plan_close(made);
}

static void a_thread_for_every_core_stays_under_its_cache(void **state)
{
    (void)state;
    expect_places((machine){.layout = "l3:2 core:8 pu:2"}, 16, 16, "8:0-15 8:16-31");
    expect_places((machine){.layout = "l3:1 core:8 pu:2"}, 8, 8, "8:any");
    expect_places((machine){.layout = "pack:2 [numa] pu:3"}, 6, 6, "3@0:0-2 3@1:3-5");
    expect_places((machine){EPYC, .allowed = "12-27,140"}, 16, 16,
                  "4@0:12-15,140 8@1:16-23 4@1:24-27");
    core_plan *made = machine_plan((machine){.layout = EPYC}, 128);
    for (uint32_t worker = 0; worker < 128; worker++) {
        hwloc_const_cpuset_t cpus = core_plan_cpus(made, worker);
        assert_int_equal(made->places[worker].node, worker / 16);
        assert_int_equal(hwloc_bitmap_weight(cpus), 16);
        assert_true(hwloc_bitmap_isset(cpus, worker) && hwloc_bitmap_isset(cpus, 128 + worker));
    }
    assert_non_null(made->bind_memory);
    core_plan_close(made);
}

/* So that any number of processes, each with some of the cores, load them all alike. */
static void fewer_threads_favour_no_core(void **state)
{
    (void)state;
    const char *sockets = "pack:2 [numa] l3:2 core:8 pu:2";
    expect_places((machine){.layout = "l3:2 core:8 pu:2"}, 8, 16, "8:any");
    expect_places((machine){"l3:2 core:8 pu:2", .quota = 4}, 4, 4, "4:any");
    expect_places((machine){sockets, .quota = 4}, 4, 4, "4:any");
    expect_places((machine){sockets, .quota = 16}, 16, 16, "8@0:0-31 8@1:32-63");
    expect_places((machine){.layout = sockets}, 1, 32, "1:any");
    expect_places((machine){.layout = sockets}, 5, 32, "5:any");
    expect_places((machine){.layout = sockets}, 31, 32, "16@0:0-31 15@1:32-63");
    expect_places((machine){.layout = sockets}, 64, 32, "32@0:0-31 32@1:32-63");
    expect_places((machine){sockets, .allowed = "8-39"}, 4, 16, "4:any");
    expect_places((machine){sockets, .allowed = "8-39"}, 32, 16, "24@0:8-31 8@1:32-39");
    expect_places((machine){.layout = EPYC}, 12, 128, "12:any");
    core_plan *unbound = machine_plan((machine){.layout = EPYC}, 12);
    core_plan *one_node = machine_plan((machine){EPYC, .allowed = "0-15"}, 16);
    assert_true(!unbound->bind_memory && !one_node->bind_memory);
    core_plan_close(unbound);
    core_plan_close(one_node);
}

static void slow_cores_are_left_out_and_fast_ones_come_first(void **state)
{
    (void)state;
    /* Its efficiency cores have no siblings, and two of the others are favoured. */
    machine raptor_lake = {"l3:1 core:12 pu:2",
                           "0-16,18,20,22",
                           0,
                           "FrequencyMaxMHz",
                           {{"16-23", "4200"}, {"0-11", "5400"}, {"12-15", "5800"}}};
    expect_places(raptor_lake, 12, 12, "8:0-15 4:16,18,20,22");
    expect_places(raptor_lake, 8, 12, "8:any");
    machine meteor_lake = {"core:16 pu:1",
                           NULL,
                           0,
                           "FrequencyMaxMHz",
                           {{"14-15", "2500"}, {"6-13", "3800"}, {"0-5", "4800"}}};
    expect_places(meteor_lake, 14, 14, "6:0-5 8:6-13");
    expect_places(meteor_lake, 16, 14, "16:any");
    meteor_lake.allowed = "14-15";
    expect_places(meteor_lake, 2, 2, "2:any");
    machine big_little = {
        "core:8 pu:1", NULL, 0, "LinuxCapacity", {{"0-3", "414"}, {"4-7", "1024"}}};
    expect_places(big_little, 4, 4, "4:4-7");
    machine apple = {"core:10 pu:1",
                     NULL,
                     0,
                     "DarwinCompatible",
                     {{"0-1", "apple,icestorm"}, {"2-9", "apple,firestorm"}}};
    expect_places(apple, 8, 8, "8:2-9");
    apple.figure = "Unknown";
    expect_places(apple, 10, 10, "10:any");
}

static void an_unknown_machine_binds_nothing(void **state)
{
    (void)state;
    core_plan *made = core_plan_make(NULL, NULL, UINT64_MAX, 3);
    require(made);
    assert_true(made->places[2].cpus == made->cpus && !made->bind_memory);
    core_plan_close(made);
    expect_places((machine){"core:4 pu:1", .allowed = "9"}, 1, 1, "1:any");
}

/* ---- This machine, told that each CPU is a node ---- */

typedef struct {
    atomic_uint arrived;
    cpu_set_t masks[2];
} sighting;

static void mask_note(void *context, uint32_t task, uint32_t worker)
{
    (void)task;
    sighting *seen = context;
    sched_getaffinity(0, sizeof(cpu_set_t), &seen->masks[worker]);
    for (seen->arrived++; seen->arrived < 2;)
        sched_yield();
}

static void helpers_are_bound_and_the_caller_is_not(void **state)
{
    (void)state;
    cpu_set_t before, two;
    require(sched_getaffinity(0, sizeof before, &before) == 0);
    CPU_ZERO(&two);
    int last = 0;
    for (int cpu = 0; cpu < 256 && CPU_COUNT(&two) < 2; cpu++) {
        if (CPU_ISSET(cpu, &before)) {
            CPU_SET(cpu, &two);
            last = cpu;
        }
    }
    require(sched_setaffinity(0, sizeof two, &two) == 0);
    setenv("HWLOC_SYNTHETIC", "l3:256 core:1 pu:1", 1);
    setenv("HWLOC_THISSYSTEM", "1", 1);
    thread_pool *bound = thread_pool_share(core_plan_open(2), NULL);
    setenv("HWLOC_SYNTHETIC", "l3:1 core:256 pu:1", 1);
    thread_pool *unbound = thread_pool_share(core_plan_open(2), NULL);
    unsetenv("HWLOC_SYNTHETIC");
    unsetenv("HWLOC_THISSYSTEM");
    require(bound && unbound);
    for (int turn = 0; turn < 4; turn++) {
        sighting seen = {0};
        thread_pool_run(turn % 2 ? unbound : bound, 2, mask_note, &seen);
        assert_true(CPU_EQUAL(&seen.masks[0], &two) && CPU_ISSET(last, &seen.masks[1]));
        assert_int_equal(CPU_COUNT(&seen.masks[1]), turn % 2 ? CPU_COUNT(&two) : 1);
    }
    thread_pool_close(bound);
    thread_pool_close(unbound);
    require(sched_setaffinity(0, sizeof before, &before) == 0);
}

/* -1 where the system does not tell. */
static int policy_at(void *memory)
{
    int policy = -1;
    syscall(SYS_get_mempolicy, &policy, NULL, 0, memory, MPOL_F_ADDR);
    return policy;
}

static void a_node_is_preferred_and_a_refusal_does_no_harm(void **state)
{
    (void)state;
    setenv("HWLOC_THISSYSTEM", "1", 1);
    core_plan *made = machine_plan((machine){.layout = "pack:200 [numa] core:1 pu:1"}, 200);
    unsetenv("HWLOC_THISSYSTEM");
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *memory = pages_reserve(3 * page);
    require(memory && made->bind_memory);
    made->bind_memory(made, memory + 100, page, 0);
    made->bind_memory(made, memory + page + 100, page, 199);
    made->bind_memory(made, memory + 2 * page, page, NODE_ANY);
    memset(memory, 1, 3 * page);
    if (policy_at(memory) >= 0) {
        assert_true(policy_at(memory) != MPOL_DEFAULT && policy_at(memory) != MPOL_BIND);
        assert_int_equal(policy_at(memory + page), MPOL_DEFAULT);
        assert_int_equal(policy_at(memory + 2 * page), MPOL_INTERLEAVE);
    }
    pages_free(memory, 3 * page);
    core_plan_close(made);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thread_for_every_core_stays_under_its_cache),
        cmocka_unit_test(fewer_threads_favour_no_core),
        cmocka_unit_test(slow_cores_are_left_out_and_fast_ones_come_first),
        cmocka_unit_test(an_unknown_machine_binds_nothing),
        cmocka_unit_test(helpers_are_bound_and_the_caller_is_not),
        cmocka_unit_test(a_node_is_preferred_and_a_refusal_does_no_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

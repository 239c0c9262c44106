/* Counts the cores of hwloc's made-up machines, and of this one. */
#include <hwloc.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/numeric.h"
#include "base/os/cores.h"
#include "base/os/system.h"
#include "support/testing.h"

static void test_made_up_machines(void **state)
{
    (void)state;
    static const struct {
        const char *machine, *cpus;
        uint64_t limit;
        uint32_t cores;
    } cases[] = {
        {"pack:2 core:4 pu:2", "0-", UINT64_MAX, 8},
        {"pack:2 core:4 pu:2", "0-3", UINT64_MAX, 2},
        {"pack:2 core:4 pu:2", "1,2,15", UINT64_MAX, 3},
        {"pack:2 core:4 pu:2", "0-", 5, 5},
        {"pack:2 core:4 pu:2", "0-7", 5, 4},
        {"pack:2 core:4 pu:2", "0-", 0, 1},
        {"pack:2 core:4 pu:2", "16-", UINT64_MAX, 1},
        {"core:3 pu:2(indexes=0,2,1,3,4,5)", "2,3,5", UINT64_MAX, 3},
        {"core:3 pu:2(indexes=0,2,1,3,4,5)", "1,3", UINT64_MAX, 1},
        {"pack:2 pu:3", "1-", UINT64_MAX, 5},
        {"pack:4 numa:2 core:40 pu:4", "2-", UINT64_MAX, 320},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        hwloc_topology_t topology;
        hwloc_cpuset_t cpus = hwloc_bitmap_alloc();
        require(cpus && hwloc_bitmap_list_sscanf(cpus, cases[i].cpus) == 0);
        require(hwloc_topology_init(&topology) == 0);
        require(hwloc_topology_set_synthetic(topology, cases[i].machine) == 0);
        require(hwloc_topology_load(topology) == 0);
        assert_int_equal(cores_usable_in(topology, cpus, cases[i].limit), cases[i].cores);
        hwloc_topology_destroy(topology);
        hwloc_bitmap_free(cpus);
    }
}

static uint32_t cores_with(const char *variable, const char *value)
{
    setenv(variable, value, 1);
    uint32_t count = cores_usable();
    unsetenv(variable);
    return count;
}

static void test_the_mask_of_this_thread(void **state)
{
    (void)state;
    const char *single = "core:1024 pu:1";
    cpu_set_t mask, one, after;
    require(sched_getaffinity(0, sizeof mask, &mask) == 0);
    uint64_t most = MAX(1, MIN((uint64_t)CPU_COUNT(&mask), system_core_limit()));
    assert_in_range(cores_usable(), 1, most);
    assert_int_equal(cores_with("HWLOC_SYNTHETIC", single), most);
    assert_int_equal(cores_with("HWLOC_SYNTHETIC", "core:1 pu:1024"), 1);

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    require(sched_setaffinity(0, sizeof one, &one) == 0);
    assert_int_equal(cores_usable(), 1);
    assert_int_equal(cores_with("HWLOC_SYNTHETIC", single), 1);
    require(sched_getaffinity(0, sizeof after, &after) == 0);
    assert_true(CPU_EQUAL(&one, &after));
    require(sched_setaffinity(0, sizeof mask, &mask) == 0);
}

/* As in a chroot. hwloc decides on its messages once, so no test before this may provoke one. */
static void test_a_program_is_quiet_without_sys(void **state)
{
    (void)state;
    char root[] = "/tmp/baton-cores-XXXXXX";
    FILE *messages = tmpfile();
    int kept = dup(STDERR_FILENO);
    require(mkdtemp(root) && messages && kept >= 0);
    cores_prepare_process();
    assert_null(getenv("HWLOC_PLUGINS_PATH"));
    dup2(fileno(messages), STDERR_FILENO);
    uint32_t count = cores_with("HWLOC_FSROOT", root);
    dup2(kept, STDERR_FILENO);
    assert_int_equal(lseek(fileno(messages), 0, SEEK_END), 0);
    assert_true(count >= cores_usable());
    close(kept);
    fclose(messages);
    rmdir(root);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_made_up_machines),
        cmocka_unit_test(test_the_mask_of_this_thread),
        cmocka_unit_test(test_a_program_is_quiet_without_sys),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Runs against a made-up /proc and /sys in a temporary folder. */
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/cgroup.h"
#include "base/os/system.h"
#include "support/testing.h"

static char root[64];

static int make_root(void **state)
{
    (void)state;
    snprintf(root, sizeof root, "/tmp/baton-system-XXXXXX");
    return mkdtemp(root) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static int remove_root(void **state)
{
    (void)state;
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *name, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    require(file);
    fputs(text, file);
    fclose(file);
}

static void put_version_2(void)
{
    put("proc/self/cgroup", "0::/a/b:c\n");
    put("proc/self/mountinfo", "1 0 8:1 / / rw - ext4 /dev/sda rw\n"
                               "2 1 0:2 / /my\\040groups rw shared:4 - cgroup2 cgroup2 rw\n");
}

/* A container, which sees only its own subtree, on a host that mounts both versions. */
static void put_version_1(void)
{
    put("proc/self/cgroup", "5:cpuset:/other\n4:cpuacct,cpu:/box/1/job\n3:memory:/box/1\n0::/\n");
    put("proc/self/mountinfo", "1 0 0:1 / /set rw - cgroup cgroup rw,cpuset\n"
                               "2 0 0:2 /box/1 /cpu rw - cgroup cgroup rw,cpuacct,cpu\n"
                               "3 0 0:2 /box/1/jo /near rw - cgroup cgroup rw,cpuacct,cpu\n"
                               "4 0 0:3 /box/1 /memory rw - cgroup cgroup rw,memory\n"
                               "5 0 0:4 / /unified rw - cgroup2 cgroup2 rw\n");
}

static void test_nothing_or_nonsense_to_read(void **state)
{
    (void)state;
    assert_int_equal(cgroup_cores(root), UINT64_MAX);
    put("proc/self/cgroup", "\n:\n0::/\n");
    put("proc/self/mountinfo",
        " - \n1 - cgroup2 x rw\n1 2 3 / /g\\0 - cgroup2\n1 2 3 / / - cgroup2 x y");
    put("cpu.max", "100000 0\n");
    put("proc/meminfo", "");
    assert_int_equal(cgroup_cores(root), UINT64_MAX);
    assert_true(system_available_memory_in(root) == UINT64_MAX);
}

static void test_quota_version_2(void **state)
{
    (void)state;
    put_version_2();
    put("my groups/a/b:c/cpu.max", "max 100000\n");
    assert_int_equal(cgroup_cores(root), UINT64_MAX);
    put("my groups/a/b:c/cpu.max", "590000 100000\n");
    assert_int_equal(cgroup_cores(root), 5);
    put("my groups/a/cpu.max", "150000 50000\n");
    assert_int_equal(cgroup_cores(root), 3);
    put("my groups/cpu.max", "50000 100000\n");
    assert_int_equal(cgroup_cores(root), 0);
}

static void test_quota_version_1(void **state)
{
    (void)state;
    put_version_1();
    put("near/cpu.cfs_quota_us", "100000\n");
    put("near/cpu.cfs_period_us", "100000\n");
    put("cpu/job/cpu.cfs_quota_us", "-1\n");
    put("cpu/job/cpu.cfs_period_us", "100000\n");
    assert_int_equal(cgroup_cores(root), UINT64_MAX);
    put("cpu/cpu.cfs_quota_us", "250000\n");
    put("cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(cgroup_cores(root), 2);
}

static void test_memory_version_2(void **state)
{
    (void)state;
    put_version_2();
    put("proc/meminfo", "MemTotal:   9000 kB\nMemFree:   10 kB\nMemAvailable:    100 kB\n");
    put("my groups/a/b:c/memory.max", "max\n");
    assert_int_equal(system_available_memory_in(root), 102400);
    put("my groups/a/memory.max", "1500\n");
    put("my groups/a/memory.current", "1600\n");
    assert_int_equal(system_available_memory_in(root), 0);
    put("my groups/a/memory.stat", "anon 400\nfile 1200\ninactive_file 700\nactive_file 300\n");
    assert_int_equal(system_available_memory_in(root), 900);
}

static void test_memory_version_1(void **state)
{
    (void)state;
    put_version_1();
    put("memory/memory.limit_in_bytes", "1500\n");
    put("memory/memory.usage_in_bytes", "1400\n");
    put("memory/memory.stat", "active_file 1\ntotal_inactive_file 600\ntotal_active_file 400\n");
    assert_int_equal(system_available_memory_in(root), 1100);
}

static void test_this_machine(void **state)
{
    (void)state;
    assert_in_range(system_available_memory(), 1 << 20,
                    (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE));
}

#define test_in_root(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_root(test_nothing_or_nonsense_to_read),
        test_in_root(test_quota_version_2),
        test_in_root(test_quota_version_1),
        test_in_root(test_memory_version_2),
        test_in_root(test_memory_version_1),
        cmocka_unit_test(test_this_machine),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

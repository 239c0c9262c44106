#include "base/os/system.h"

#include <glob.h>
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

#include "base/numeric.h"
#include "base/os/cgroup.h"
#include "base/os/kernel_file.h"

uint64_t system_available_memory_in(const char *root)
{
    uint64_t kib = kernel_file_number(root, "proc/meminfo", "MemAvailable:");
    uint64_t machine = kib > NO_LIMIT / 1024 ? NO_LIMIT : kib * 1024;
    uint64_t room = cgroup_memory_room(root);
    return MIN(machine, room);
}

#ifdef __APPLE__

static uint64_t read_setting(const char *name)
{
    uint64_t value = 0; /* Little-endian, so a 32-bit setting reads correctly too. */
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 && value ? value : NO_LIMIT;
}

uint64_t system_core_limit(void)
{
    return read_setting("hw.perflevel0.physicalcpu");
}

/* macOS compresses and evicts on demand, so most of its memory can be had. */
uint64_t system_available_memory(void)
{
    uint64_t total = read_setting("hw.memsize");
    return total == NO_LIMIT ? NO_LIMIT : total / 4 * 3;
}

#else

uint64_t system_core_limit(void)
{
    return cgroup_cores("");
}

uint64_t system_available_memory(void)
{
    return system_available_memory_in("");
}

#endif

bool system_may_have_gpu(void)
{
#ifdef __linux__
    static const char *const nodes[] = {"/dev/dri/renderD*", "/dev/nvidiactl", "/dev/nvhost-gpu",
                                        "/dev/kfd",          "/dev/dxg",       "/dev/mali*",
                                        "/dev/kgsl*"};
    bool found = false;
    for (size_t i = 0; !found && i < sizeof nodes / sizeof *nodes; i++) {
        glob_t paths = {0};
        found = glob(nodes[i], GLOB_NOSORT, NULL, &paths) == 0;
        globfree(&paths);
    }
    return found;
#else
    return true;
#endif
}

#include "base/os/system.h"

#include <glob.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

#include "base/file.h"
#include "base/numeric.h"

#define UNKNOWN UINT64_MAX /* Also "no limit", so that MIN skips it. */

/* ---- The kernel's text files ---- */

/* The contents of folder/name, to be freed; NULL if it cannot be read. */
static char *read_text(const char *folder, const char *name)
{
    buffer path = {0}, text = {0};
    buffer_printf(&path, "%s/%s", folder, name);
    if (path.failed || !file_read(path.bytes, &text, NULL))
        buffer_free(&text);
    buffer_free(&path);
    return text.bytes;
}

/* The number that follows `label` at the start of a line. "max" and "-1" are UNKNOWN. */
static uint64_t read_number(const char *folder, const char *name, const char *label)
{
    char *text = read_text(folder, name), *rest = NULL;
    char *line = text ? strtok_r(text, "\n", &rest) : NULL;
    while (line && strncmp(line, label, strlen(label)) != 0)
        line = strtok_r(NULL, "\n", &rest);
    uint64_t value = UNKNOWN;
    if (line) {
        const char *digits = line + strlen(label);
        digits += strspn(digits, " \t");
        if (*digits >= '0' && *digits <= '9')
            value = strtoull(digits, NULL, 10);
    }
    free(text);
    return value;
}

static uint64_t or_zero(uint64_t value)
{
    return value == UNKNOWN ? 0 : value;
}

static bool comma_list_has(const char *list, const char *item)
{
    size_t length = strlen(item);
    for (const char *at = list;; at++) {
        size_t size = strcspn(at, ",");
        if (size == length && memcmp(at, item, length) == 0)
            return true;
        at += size;
        if (!*at)
            return false;
    }
}

/* ---- Control groups. A version 1 hierarchy is named by a controller, and version 2's by "". ----
 */

/* What one group allows, or UNKNOWN. */
typedef uint64_t group_limit(const char *folder);

/* Our group's path in a hierarchy, from lines such as "4:cpu,cpuacct:/docker/abc". */
static bool find_group(const char *root, const char *controller, buffer *group)
{
    char *text = read_text(root, "proc/self/cgroup");
    for (char *rest = text, *line; !group->length && (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line && comma_list_has(controllers, controller))
            buffer_append_string(group, line);
    }
    free(text);
    return group->length > 0 && !group->failed;
}

/* mountinfo writes a space as \040, and likewise tabs, newlines and backslashes. */
static void unescape(char *text)
{
    char *out = text;
    for (const char *in = text; *in; in++) {
        if (in[0] == '\\' && strspn(in + 1, "01234567") >= 3) {
            *out++ = (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0'));
            in += 3;
        } else {
            *out++ = *in;
        }
    }
    *out = '\0';
}

/* Reads "ID PARENT DEVICE SUBTREE MOUNT_POINT ... - TYPE SOURCE OPTIONS". False unless the line
 * mounts this hierarchy. */
static bool parse_mount(char *line, const char *controller, char **subtree, char **mount_point)
{
    char *tail = strstr(line, " - ");
    if (!tail)
        return false;
    *tail = '\0';
    tail += strlen(" - ");
    const char *type = strsep(&tail, " ");
    strsep(&tail, " ");
    for (int skipped = 0; skipped < 3; skipped++)
        strsep(&line, " ");
    *subtree = strsep(&line, " ");
    *mount_point = strsep(&line, " ");
    if (!tail || !*subtree || !*mount_point)
        return false;
    unescape(*subtree);
    unescape(*mount_point);
    return *controller ? strcmp(type, "cgroup") == 0 && comma_list_has(tail, controller)
                       : strcmp(type, "cgroup2") == 0;
}

/* The part of `group` below `subtree`; NULL if it is not inside. A container often mounts only
 * its own part of a hierarchy. */
static const char *path_below(const char *group, const char *subtree)
{
    size_t length = strcmp(subtree, "/") == 0 ? 0 : strlen(subtree);
    bool inside = strncmp(group, subtree, length) == 0 && (!group[length] || group[length] == '/');
    return inside ? group + length : NULL;
}

static uint64_t least_along(const char *root, const char *mount_point, const char *path,
                            group_limit *limit)
{
    uint64_t least = UNKNOWN;
    for (size_t end = 0, length = strlen(path); end <= length; end++) {
        char folder[PATH_MAX];
        if (end < length && path[end] != '/')
            continue;
        snprintf(folder, sizeof folder, "%s%s%.*s", root, mount_point, (int)end, path);
        uint64_t allowed = limit(folder);
        least = MIN(least, allowed);
    }
    return least;
}

/* The least limit of our group and of every ancestor that we can see. */
static uint64_t least_limit(const char *root, const char *controller, group_limit *limit)
{
    buffer group = {0};
    char *mounts =
        find_group(root, controller, &group) ? read_text(root, "proc/self/mountinfo") : NULL;
    uint64_t least = UNKNOWN;
    for (char *rest = mounts, *line; (line = strsep(&rest, "\n"));) {
        char *subtree, *mount_point;
        if (!parse_mount(line, controller, &subtree, &mount_point))
            continue;
        const char *path = path_below(buffer_string(&group), subtree);
        uint64_t allowed = path ? least_along(root, mount_point, path, limit) : UNKNOWN;
        least = MIN(least, allowed);
    }
    free(mounts);
    buffer_free(&group);
    return least;
}

/* ---- Cores ---- */

static uint64_t whole_cores(uint64_t quota, uint64_t period)
{
    return quota == UNKNOWN || or_zero(period) == 0 ? UNKNOWN : quota / period;
}

static uint64_t quota_version_1(const char *folder)
{
    return whole_cores(read_number(folder, "cpu.cfs_quota_us", ""),
                       read_number(folder, "cpu.cfs_period_us", ""));
}

/* "150000 100000", or "max 100000". */
static uint64_t quota_version_2(const char *folder)
{
    char *text = read_text(folder, "cpu.max");
    const char *space = text ? strchr(text, ' ') : NULL;
    uint64_t period = space ? strtoull(space, NULL, 10) : UNKNOWN;
    free(text);
    return whole_cores(read_number(folder, "cpu.max", ""), period);
}

/* A core is known by the first CPU among its hardware threads. */
static uint64_t physical_cores(const char *root, const uint32_t *cpus, size_t cpu_count)
{
    uint64_t *cores = calloc(cpu_count + 1, sizeof *cores);
    if (!cores)
        return cpu_count;
    size_t count = 0;
    for (size_t i = 0; i < cpu_count; i++) {
        char name[96];
        snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%u/topology/thread_siblings_list",
                 cpus[i]);
        uint64_t first = read_number(root, name, "");
        cores[count] = first == UNKNOWN ? cpus[i] : first;
        size_t seen = 0;
        while (cores[seen] != cores[count])
            seen++;
        count += seen == count;
    }
    free(cores);
    return count;
}

uint32_t system_cores_in(const char *root, const uint32_t *cpus, size_t cpu_count)
{
    uint64_t cores = physical_cores(root, cpus, cpu_count);
    uint64_t version_1 = least_limit(root, "cpu", quota_version_1);
    uint64_t version_2 = least_limit(root, "", quota_version_2);
    return (uint32_t)MAX(1, MIN(cores, MIN(version_1, version_2)));
}

/* ---- Memory ---- */

/* Usage includes the page cache, which the kernel drops before it enforces the limit. */
static uint64_t room_in_group(const char *folder, const char *limit_name, const char *usage_name,
                              const char *active_label, const char *inactive_label)
{
    uint64_t limit = read_number(folder, limit_name, "");
    if (limit == UNKNOWN)
        return UNKNOWN;
    uint64_t used = or_zero(read_number(folder, usage_name, ""));
    uint64_t cached = or_zero(read_number(folder, "memory.stat", active_label)) +
                      or_zero(read_number(folder, "memory.stat", inactive_label));
    used -= MIN(used, cached);
    return limit - MIN(limit, used);
}

static uint64_t room_version_1(const char *folder)
{
    return room_in_group(folder, "memory.limit_in_bytes", "memory.usage_in_bytes",
                         "total_active_file ", "total_inactive_file ");
}

static uint64_t room_version_2(const char *folder)
{
    return room_in_group(folder, "memory.max", "memory.current", "active_file ", "inactive_file ");
}

uint64_t system_available_memory_in(const char *root)
{
    uint64_t kib = read_number(root, "proc/meminfo", "MemAvailable:");
    uint64_t machine = kib > UNKNOWN / 1024 ? UNKNOWN : kib * 1024;
    uint64_t version_1 = least_limit(root, "memory", room_version_1);
    uint64_t version_2 = least_limit(root, "", room_version_2);
    return MIN(machine, MIN(version_1, version_2));
}

/* ---- This machine ---- */

#ifdef __APPLE__

static uint64_t read_setting(const char *name)
{
    uint64_t value = 0; /* Little-endian, so a 32-bit setting reads correctly too. */
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 ? value : UNKNOWN;
}

uint32_t system_cores(void)
{
    uint64_t fast = or_zero(read_setting("hw.perflevel0.physicalcpu"));
    uint64_t cores = fast ? fast : or_zero(read_setting("hw.physicalcpu"));
    return (uint32_t)MAX(1, cores);
}

/* macOS compresses and evicts on demand, so most of its memory can be had. */
uint64_t system_available_memory(void)
{
    uint64_t total = read_setting("hw.memsize");
    return total == UNKNOWN ? UNKNOWN : total / 4 * 3;
}

#else

uint32_t system_cores(void)
{
    enum {
        MOST_CPUS = 8192 /* The kernel's own limit. */
    };
    cpu_set_t mask[MOST_CPUS / CPU_SETSIZE];
    bool has_mask = sched_getaffinity(0, sizeof mask, mask) == 0;
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    uint32_t cpus[MOST_CPUS];
    size_t count = 0;
    for (uint32_t cpu = 0; cpu < MOST_CPUS; cpu++) {
        if (has_mask ? CPU_ISSET_S(cpu, sizeof mask, mask) != 0 : cpu < online)
            cpus[count++] = cpu;
    }
    return system_cores_in("", cpus, count);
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

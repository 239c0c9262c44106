#include "base/os/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/numeric.h"
#include "base/os/kernel_file.h"

static uint64_t or_zero(uint64_t value)
{
    return value == NO_LIMIT ? 0 : value;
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

/* ---- Finding groups. A version 1 hierarchy is named by a controller, version 2's by "". ---- */

/* What one group allows, or NO_LIMIT. */
typedef uint64_t group_limit(const char *folder);

/* Our group's path in a hierarchy, from lines such as "4:cpu,cpuacct:/docker/abc". */
static bool find_group(const char *root, const char *controller, buffer *group)
{
    char *text = kernel_file_text(root, "proc/self/cgroup");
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
    uint64_t least = NO_LIMIT;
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
        find_group(root, controller, &group) ? kernel_file_text(root, "proc/self/mountinfo") : NULL;
    uint64_t least = NO_LIMIT;
    for (char *rest = mounts, *line; (line = strsep(&rest, "\n"));) {
        char *subtree, *mount_point;
        if (!parse_mount(line, controller, &subtree, &mount_point))
            continue;
        const char *path = path_below(buffer_string(&group), subtree);
        uint64_t allowed = path ? least_along(root, mount_point, path, limit) : NO_LIMIT;
        least = MIN(least, allowed);
    }
    free(mounts);
    buffer_free(&group);
    return least;
}

/* ---- Cores ---- */

static uint64_t whole_cores(uint64_t quota, uint64_t period)
{
    return quota == NO_LIMIT || or_zero(period) == 0 ? NO_LIMIT : quota / period;
}

static uint64_t quota_version_1(const char *folder)
{
    return whole_cores(kernel_file_number(folder, "cpu.cfs_quota_us", ""),
                       kernel_file_number(folder, "cpu.cfs_period_us", ""));
}

/* "150000 100000", or "max 100000". */
static uint64_t quota_version_2(const char *folder)
{
    char *text = kernel_file_text(folder, "cpu.max");
    const char *space = text ? strchr(text, ' ') : NULL;
    uint64_t period = space ? strtoull(space, NULL, 10) : NO_LIMIT;
    free(text);
    return whole_cores(kernel_file_number(folder, "cpu.max", ""), period);
}

uint64_t cgroup_cores(const char *root)
{
    uint64_t version_1 = least_limit(root, "cpu", quota_version_1);
    uint64_t version_2 = least_limit(root, "", quota_version_2);
    return MIN(version_1, version_2);
}

/* ---- Memory ---- */

/* Usage includes the page cache, which the kernel drops before it enforces the limit. */
static uint64_t room_in_group(const char *folder, const char *limit_name, const char *usage_name,
                              const char *active_label, const char *inactive_label)
{
    uint64_t limit = kernel_file_number(folder, limit_name, "");
    if (limit == NO_LIMIT)
        return NO_LIMIT;
    uint64_t used = or_zero(kernel_file_number(folder, usage_name, ""));
    uint64_t cached = or_zero(kernel_file_number(folder, "memory.stat", active_label)) +
                      or_zero(kernel_file_number(folder, "memory.stat", inactive_label));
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

uint64_t cgroup_memory_room(const char *root)
{
    uint64_t version_1 = least_limit(root, "memory", room_version_1);
    uint64_t version_2 = least_limit(root, "", room_version_2);
    return MIN(version_1, version_2);
}

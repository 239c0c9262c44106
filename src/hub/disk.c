#include "hub/disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/log.h"
#include "base/os/file_lock.h"

bool path_format(char path[PATH_MAX], baton_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    return length < PATH_MAX ||
           error_set(error, BATON_ERROR_IO, "%.200s...: the path is too long", path);
}

bool disk_fail(const char *path, baton_error *error)
{
    return error_set(error, BATON_ERROR_IO, "%s: %s", path, strerror(errno));
}

static bool make_parents(const char *path, baton_error *error)
{
    char folder[PATH_MAX];
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        if (!path_format(folder, error, "%.*s", (int)(slash - path), path))
            return false;
        if (mkdir(folder, 0777) != 0 && errno != EEXIST)
            return disk_fail(folder, error);
    }
    return true;
}

bool disk_make_folder(const char *path, baton_error *error)
{
    return make_parents(path, error) &&
           (mkdir(path, 0777) == 0 || errno == EEXIST || disk_fail(path, error));
}

int disk_open_for_append(const char *path, baton_error *error)
{
    if (!make_parents(path, error))
        return -1;
    int descriptor = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0)
        disk_fail(path, error);
    return descriptor;
}

/* A file system without locks is used unlocked: every download is verified anyway. */
int disk_lock(const char *path, baton_error *error)
{
    int descriptor = disk_open_for_append(path, error);
    if (descriptor >= 0 && !file_lock_try(descriptor)) {
        log_line(LOG_INFO, "waiting for another download, which holds %s", path);
        file_lock_wait(descriptor);
    }
    return descriptor;
}

bool disk_is_locked(const char *path)
{
    int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    bool locked = !file_lock_try_shared(descriptor);
    close(descriptor);
    return locked;
}

static bool prepare_draft(char draft[PATH_MAX], const char *path, baton_error *error)
{
    if (!path_format(draft, error, "%s.%d.tmp", path, (int)getpid()) || !make_parents(path, error))
        return false;
    unlink(draft);
    return true;
}

static bool finish_draft(const char *draft, bool made, const char *path, baton_error *error)
{
    if (made && rename(draft, path) == 0)
        return true;
    disk_fail(path, error);
    unlink(draft);
    return false;
}

bool disk_write(const char *path, const char *text, baton_error *error)
{
    char draft[PATH_MAX];
    if (!prepare_draft(draft, path, error))
        return false;
    FILE *file = fopen(draft, "w");
    bool written = file && fputs(text, file) >= 0;
    bool closed = file && fclose(file) == 0;
    return finish_draft(draft, written && closed, path, error);
}

bool disk_link(const char *path, const char *target, baton_error *error)
{
    char draft[PATH_MAX];
    return prepare_draft(draft, path, error) &&
           finish_draft(draft, symlink(target, draft) == 0, path, error);
}

bool disk_remove(const char *path, uint64_t *freed_bytes, baton_error *error)
{
    struct stat status;
    if (lstat(path, &status) != 0 || unlink(path) != 0)
        return errno == ENOENT || disk_fail(path, error);
    *freed_bytes += S_ISREG(status.st_mode) && status.st_nlink == 1 ? (uint64_t)status.st_size : 0;
    return true;
}

bool disk_walk(const char *path, disk_visitor *visit, void *context, baton_error *error)
{
    struct stat status;
    if (lstat(path, &status) != 0)
        return errno == ENOENT || disk_fail(path, error);
    if (!S_ISDIR(status.st_mode))
        return visit(path, &status, context);
    DIR *entries = opendir(path);
    if (!entries)
        return disk_fail(path, error);
    bool ok = true;
    for (const struct dirent *entry; ok && (entry = readdir(entries));) {
        char inner[PATH_MAX];
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            ok = path_format(inner, error, "%s/%s", path, entry->d_name) &&
                 disk_walk(inner, visit, context, error);
    }
    closedir(entries);
    return ok && visit(path, &status, context);
}

bool disk_is_same(const char *path, const char *other)
{
    struct stat one, two;
    return stat(path, &one) == 0 && stat(other, &two) == 0 && one.st_dev == two.st_dev &&
           one.st_ino == two.st_ino;
}

uint64_t disk_size(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? (uint64_t)status.st_size : 0;
}

uint64_t disk_free_space(const char *path)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);
    struct statvfs status;
    while (statvfs(folder, &status) != 0) {
        char *slash = strrchr(folder, '/');
        if (!slash)
            return UINT64_MAX;
        *slash = '\0';
    }
    return (uint64_t)status.f_bavail * status.f_frsize;
}

/* Changing files in a cache that other processes use at the same time. Each function makes the
 * folders that it needs, and every error names the path. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "base/error.h"

bool path_format(char path[PATH_MAX], baton_error *error, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* False, with errno as the reason. */
bool disk_fail(const char *path, baton_error *error);

bool disk_make_folder(const char *path, baton_error *error);
/* Creates the file if need be. -1 on failure. */
int disk_open_for_append(const char *path, baton_error *error);
/* Waits for the lock; closing the descriptor releases it. -1 on failure. */
int disk_lock(const char *path, baton_error *error);
bool disk_is_locked(const char *path);
/* These two replace what was there in one step. */
bool disk_write(const char *path, const char *text, baton_error *error);
bool disk_link(const char *path, const char *target, baton_error *error);
/* Unlinks a file, if it is there, and adds its size unless it has other hard links. */
bool disk_remove(const char *path, uint64_t *freed_bytes, baton_error *error);

/* Visits all that is under `path`, and then that itself, until a visit is false. It follows no
 * link. A path that does not exist has nothing to visit. */
typedef bool disk_visitor(const char *path, const struct stat *status, void *context);
bool disk_walk(const char *path, disk_visitor *visit, void *context, baton_error *error);
/* Whether both lead to one file. */
bool disk_is_same(const char *path, const char *other);
/* 0 when there is no such file. */
uint64_t disk_size(const char *path);
/* Where `path` is or would be. UINT64_MAX when that cannot be found out. */
uint64_t disk_free_space(const char *path);

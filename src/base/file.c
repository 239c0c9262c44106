#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/numeric.h"
#include "base/utf8.h"

static bool fail(const char *path, baton_error *error)
{
    return error_set(error, BATON_ERROR_IO, "%s: %s", path, strerror(errno));
}

/* O_NONBLOCK keeps a named pipe from hanging the open. */
int file_open_regular(const char *path, struct stat *status, baton_error *error)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) {
        fail(path, error);
        return -1;
    }
    if (fstat(descriptor, status) != 0 || !S_ISREG(status->st_mode)) {
        error_set(error, BATON_ERROR_IO, "%s: is not a regular file", path);
        close(descriptor);
        return -1;
    }
    return descriptor;
}

/* Reads to the end, since files under /proc and /sys do not report their size. */
static bool read_all(int descriptor, size_t size, const char *path, buffer *out, baton_error *error)
{
    for (size_t room = size + 1; buffer_reserve(out, room); room = 4096) {
        ssize_t count = read(descriptor, out->bytes + out->length, room);
        if (count == 0)
            return true;
        if (count < 0 && errno != EINTR)
            return fail(path, error);
        out->length += count < 0 ? 0 : (size_t)count;
    }
    return error_set(error, BATON_ERROR_MEMORY, "%s: is too large to read into memory", path);
}

bool file_read(const char *path, buffer *out, baton_error *error)
{
    struct stat status;
    int descriptor = file_open_regular(path, &status, error);
    if (descriptor < 0)
        return false;
    bool ok = read_all(descriptor, (size_t)status.st_size, path, out, error);
    close(descriptor);
    return ok;
}

bool file_read_text(const char *path, buffer *out, baton_error *error)
{
    if (!file_read(path, out, error))
        return false;
    utf8_from_utf16(out);
    if (out->failed)
        return error_no_memory(error);
    if (utf8_looks_wide(out->bytes, out->length))
        return error_invalid(error, NULL, "%s: is UTF-16 or UTF-32; save it as UTF-8", path);
    if (memchr(out->bytes, 0, out->length))
        return error_invalid(error, NULL, "%s: holds a NUL, so it is not UTF-8 text", path);
    utf8_tidy(out);
    return true;
}

bool file_read_at(int descriptor, void *bytes, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count =
            pread(descriptor, (char *)bytes + done, size - done, (off_t)(offset + done));
        if (count == 0 || (count < 0 && errno != EINTR))
            return false;
        done += MAX(count, 0);
    }
    return true;
}

bool file_exists(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0;
}

bool file_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool file_write_all(int descriptor, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = write(descriptor, (const char *)bytes + done, size - done);
        if (count < 0 && errno != EINTR)
            return false;
        done += MAX(count, 0);
    }
    return true;
}

char *path_make_absolute(arena *memory, const char *path)
{
    char folder[PATH_MAX];
    if (path[0] == '/' || !getcwd(folder, sizeof folder))
        return arena_printf(memory, "%s", path);
    return arena_printf(memory, "%s/%s", folder, path);
}
